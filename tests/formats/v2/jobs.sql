CREATE TABLE jobs (
    id             TEXT PRIMARY KEY,
    workspace      BLOB NOT NULL,
    caller         TEXT NOT NULL,
    command        TEXT NOT NULL,
    runner         TEXT NOT NULL,
    created        INTEGER NOT NULL,
    ttl            INTEGER,
    poll_interval  INTEGER,
    reply_limit    INTEGER,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    stdout_total   INTEGER NOT NULL DEFAULT 0,
    stderr_total   INTEGER NOT NULL DEFAULT 0,
    ended          INTEGER,
    expires        INTEGER,
    ending         TEXT
) STRICT;
CREATE INDEX jobs_by_owner ON jobs (workspace, caller, created);
CREATE INDEX jobs_by_expiry ON jobs (expires) WHERE expires IS NOT NULL;
CREATE INDEX jobs_running ON jobs (runner) WHERE ended IS NULL;
CREATE TABLE output (
    job    TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    stream INTEGER NOT NULL,
    start  INTEGER NOT NULL,
    bytes  BLOB NOT NULL,
    PRIMARY KEY (job, stream, start)
) STRICT;
ALTER TABLE jobs ADD COLUMN is_evictable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN size INTEGER;
CREATE INDEX jobs_to_evict ON jobs (ended) WHERE size IS NOT NULL;
CREATE TABLE usage (bytes INTEGER NOT NULL) STRICT;
INSERT INTO usage VALUES (1041);
CREATE TRIGGER job_sized AFTER UPDATE OF size ON jobs BEGIN
    UPDATE usage SET bytes = bytes + coalesce(new.size, 0) - coalesce(old.size, 0);
END;
CREATE TRIGGER job_deleted AFTER DELETE ON jobs WHEN old.size IS NOT NULL BEGIN
    UPDATE usage SET bytes = bytes - old.size;
END;
PRAGMA user_version = 2;
INSERT INTO jobs VALUES ('finished', CAST('WORKSPACE' AS BLOB), '', 'make test', 'gone', 1798761600000, NULL, 500, NULL, 0, 4, 4, 1798761601000, NULL,
    '{"outcome":"exited","exit_code":2,"signal":null,"stage_exit_codes":[0,2],"error":null,"incidents":["an incident"],"notes":["a note"],"duration_ms":1000,"lost":false}', 1, 1041);
INSERT INTO jobs VALUES ('cut-short', CAST('WORKSPACE' AS BLOB), '', 'sleep 9', 'gone', 1798761600000, NULL, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, 1, NULL);
INSERT INTO output VALUES ('finished', 0, 0, CAST('ou' AS BLOB)), ('finished', 0, 2, X'740A'), ('finished', 1, 0, X'6572720A');
