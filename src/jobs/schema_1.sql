-- Version 1 of the job store. Times are milliseconds since 1970.
CREATE TABLE jobs (
    id             TEXT PRIMARY KEY,
    workspace      BLOB NOT NULL,
    caller         TEXT NOT NULL,
    command        TEXT NOT NULL,    -- redacted
    runner         TEXT NOT NULL,    -- names the lock file of the server that runs it
    created        INTEGER NOT NULL,
    ttl            INTEGER,          -- counts from `ended`; NULL is for ever
    poll_interval  INTEGER,
    reply_limit    INTEGER,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    stdout_total   INTEGER NOT NULL DEFAULT 0,
    stderr_total   INTEGER NOT NULL DEFAULT 0,
    ended          INTEGER,
    expires        INTEGER,
    ending         TEXT              -- JSON
) STRICT;
CREATE INDEX jobs_by_owner ON jobs (workspace, caller, created);
CREATE INDEX jobs_by_expiry ON jobs (expires) WHERE expires IS NOT NULL;
CREATE INDEX jobs_running ON jobs (runner) WHERE ended IS NULL;

CREATE TABLE output (
    job    TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    stream INTEGER NOT NULL,         -- 0 is stdout, 1 is stderr
    start  INTEGER NOT NULL,         -- the offset in the stream
    bytes  BLOB NOT NULL,
    PRIMARY KEY (job, stream, start)
) STRICT;

PRAGMA user_version = 1;
