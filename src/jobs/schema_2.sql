-- From version 1 of the job store to version 2, which bounds what finished jobs take up.

-- Version 1 did not tell tasks from other jobs, so its rows are all kept until they expire.
ALTER TABLE jobs ADD COLUMN is_evictable INTEGER NOT NULL DEFAULT 0;
-- In bytes. It is set when an evictable job ends.
ALTER TABLE jobs ADD COLUMN size INTEGER;
CREATE INDEX jobs_to_evict ON jobs (ended) WHERE size IS NOT NULL;

-- One row: the sum of `size`.
CREATE TABLE usage (bytes INTEGER NOT NULL) STRICT;
INSERT INTO usage VALUES (0);
CREATE TRIGGER job_sized AFTER UPDATE OF size ON jobs BEGIN
    UPDATE usage SET bytes = bytes + coalesce(new.size, 0) - coalesce(old.size, 0);
END;
CREATE TRIGGER job_deleted AFTER DELETE ON jobs WHEN old.size IS NOT NULL BEGIN
    UPDATE usage SET bytes = bytes - old.size;
END;

PRAGMA user_version = 2;
