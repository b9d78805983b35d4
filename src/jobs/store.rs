//! One job store: a SQLite database that several servers can share.
//!
//! Each server holds a lock on a file of its own for as long as it lives. A job without a final
//! status is running while its runner's lock is held, and was cut short once it is not.

use std::fs::{DirEntry, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, TransactionBehavior, params};

use super::{Job, Owner, now_ms};
use crate::model::{Capture, Status};
use crate::sys::fs::{Stamp, create_private_dir};

pub const DATABASE: &str = "jobs.sqlite";
/// Each leads from the version before it to its own. An empty database has version 0.
const MIGRATIONS: [&str; 2] = [include_str!("schema_1.sql"), include_str!("schema_2.sql")];
/// What finished jobs may take up together. Tasks are kept as their tool promises, and do not
/// count.
const MAX_FINISHED_BYTES: i64 = 256 << 20;
/// About what a job takes apart from its output.
const RECORD_BYTES: i64 = 1 << 10;
const COLUMNS: &str = "id, command, created, ttl, is_evictable, poll_interval, reply_limit, ended, \
                       ending, stdout_total, stderr_total";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Database(#[from] rusqlite::Error),
    #[error("{}", crate::model::text::cause(.0))]
    Io(#[from] std::io::Error),
    #[error("a job's record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error("it has format version {0}, which this release cannot read; upgrade shellfence")]
    Version(i64),
}

type Result<T> = std::result::Result<T, StoreError>;

/// Output that has yet to be stored, for one stream.
#[derive(Debug)]
pub struct Unsaved {
    pub total: u64,
    runs: Vec<(u64, Vec<u8>)>,
    /// Stored pieces that lie wholly in this range are no longer kept.
    gap: Range<u64>,
}

impl Unsaved {
    /// `saved` is how far each stream has been stored.
    pub fn of_both(output: &[Capture; 2], saved: [u64; 2]) -> [Self; 2] {
        std::array::from_fn(|stream| {
            let capture = &output[stream];
            let runs = capture.runs_from(saved[stream]).into_iter();
            let runs = runs
                .map(|(start, bytes)| (start, bytes.into_owned()))
                .collect();
            Self {
                total: capture.total(),
                runs,
                gap: capture.gap(),
            }
        })
    }
}

#[derive(Debug)]
pub struct Store {
    database: Connection,
    file: PathBuf,
    identity: Option<Stamp>,
    runners: PathBuf,
    runner: String,
    lock: Option<File>,
}

fn private_file(path: &Path) -> std::io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        create_private_dir(folder)?;
        let folder = folder.canonicalize()?;
        // Changing the journal mode does not wait for SQLite's locks, so servers take turns by
        // another.
        let turn = File::open(&folder)?;
        turn.lock()?;
        // SQLite gives its journal the mode of the database. Closing a file drops this process's
        // locks on it, so one that exists is not touched.
        let file = folder.join(DATABASE);
        if !file.exists() {
            private_file(&file)?;
        }
        let identity = Stamp::identity(&file);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX
            | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let mut database = Connection::open_with_flags(&file, flags)?;
        database.busy_timeout(Duration::from_secs(10))?;
        migrate(&mut database)?;
        database.execute_batch(
            "PRAGMA foreign_keys = ON;
             PRAGMA cache_size = -512;
             PRAGMA journal_size_limit = 8000000;",
        )?;
        Ok(Self {
            database,
            file,
            identity,
            runners: folder.join("runners"),
            runner: crate::sys::random_id(),
            lock: None,
        })
    }

    pub fn runner(&self) -> &str {
        &self.runner
    }

    /// Whether the files that this store has open are still the ones at its path.
    pub fn is_in_place(&self) -> bool {
        Stamp::identity(&self.file) == self.identity
            && (self.lock.is_none() || self.runners.join(&self.runner).exists())
    }

    /// Replaces any job with this id. `final_status` is for a call that has already ended.
    pub fn create(
        &mut self,
        job: &Job,
        owner: &Owner,
        output: &[Unsaved; 2],
        final_status: Option<&Status>,
    ) -> Result<()> {
        if self.lock.is_none() {
            create_private_dir(&self.runners)?;
            let lock = private_file(&self.runners.join(&self.runner))?;
            lock.lock()?;
            self.lock = Some(lock);
            self.settle_lost()?;
        }
        // The rest of a call's output is not worth a wait for the disk. Only a power cut loses it.
        let synchronous = if final_status.is_some() && job.is_evictable {
            "NORMAL"
        } else {
            "FULL"
        };
        self.database
            .pragma_update(None, "synchronous", synchronous)?;
        let created = self.insert(job, owner, output, final_status);
        self.database.pragma_update(None, "synchronous", "FULL")?;
        created
    }

    fn insert(
        &mut self,
        job: &Job,
        owner: &Owner,
        output: &[Unsaved; 2],
        final_status: Option<&Status>,
    ) -> Result<()> {
        let transaction = self
            .database
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let expired =
            "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE expires <= ? LIMIT 64)";
        transaction.prepare_cached(expired)?.execute([now_ms()])?;
        transaction
            .prepare_cached("DELETE FROM jobs WHERE id = ?")?
            .execute([&job.id])?;
        // Room that is made first is used again. Otherwise SQLite would move the new pages into it.
        let runs = output.iter().flat_map(|unsaved| &unsaved.runs);
        let bytes: usize = runs.map(|(_, bytes)| bytes.len()).sum();
        if final_status.is_some() {
            evict(&transaction, &job.id, bytes as i64)?;
        }
        let insert = "INSERT INTO jobs (id, workspace, caller, command, runner, created, ttl,
                                        poll_interval, reply_limit, is_evictable)
                      VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        transaction.prepare_cached(insert)?.execute(params![
            job.id,
            owner.workspace.as_os_str().as_bytes(),
            owner.caller,
            job.command,
            self.runner,
            job.created,
            job.ttl,
            job.poll_interval,
            job.reply_limit.map(|limit| limit as i64),
            job.is_evictable,
        ])?;
        write(&transaction, &job.id, output, final_status)?;
        Ok(transaction.commit()?)
    }

    pub fn save(
        &mut self,
        id: &str,
        output: &[Unsaved; 2],
        final_status: Option<&Status>,
    ) -> Result<()> {
        let transaction = self
            .database
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        write(&transaction, id, output, final_status)?;
        Ok(transaction.commit()?)
    }

    pub fn request_stop(&self, id: &str) -> Result<()> {
        Ok(self
            .database
            .execute(
                "UPDATE jobs SET stop_requested = 1 WHERE id = ? AND ended IS NULL",
                [id],
            )
            .map(drop)?)
    }

    pub fn is_stop_requested(&self, id: &str) -> Result<bool> {
        Ok(self
            .database
            .prepare_cached("SELECT stop_requested FROM jobs WHERE id = ?")?
            .query_row([id], |row| row.get(0))?)
    }

    fn is_alive(&self, runner: &str) -> bool {
        let may_exist = |error: std::io::Error| error.kind() != std::io::ErrorKind::NotFound;
        runner == self.runner
            || File::open(self.runners.join(runner))
                .map_or_else(may_exist, |file| file.try_lock_shared().is_err())
    }

    /// Gives a final status to every job whose server has gone.
    fn settle_lost(&self) -> Result<()> {
        let mut query = self
            .database
            .prepare_cached("SELECT DISTINCT runner FROM jobs WHERE ended IS NULL")?;
        let runners: Vec<String> = query
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        for runner in runners.iter().filter(|runner| !self.is_alive(runner)) {
            let update = "UPDATE jobs SET ended = ?1, expires = ?1 + ttl, ending = ?2
                          WHERE runner = ?3 AND ended IS NULL RETURNING id";
            let values = params![now_ms(), serde_json::to_string(&Status::lost())?, runner];
            let mut update = self.database.prepare_cached(update)?;
            let ids: Vec<String> = update
                .query_map(values, |row| row.get(0))?
                .collect::<rusqlite::Result<_>>()?;
            ids.iter()
                .try_for_each(|id| count_and_evict(&self.database, id))?;
        }
        // A file is made a moment before it is locked, so a new one is left alone.
        let age = |file: &DirEntry| file.metadata().ok()?.modified().ok()?.elapsed().ok();
        let files = self.runners.read_dir().into_iter().flatten().flatten();
        let old = files.filter(|file| age(file) > Some(Duration::from_mins(1)));
        old.filter(|file| !self.is_alive(&file.file_name().to_string_lossy()))
            .for_each(|file| drop(std::fs::remove_file(file.path())));
        Ok(())
    }

    pub fn find(&self, id: &str, owner: &Owner) -> Result<Option<Job>> {
        let is_lost = self.is_lost_and_unsettled(id)?;
        Ok(read_job(&self.database, id, owner, is_lost)?.map(|(job, _)| job))
    }

    /// The job with its output.
    pub fn load(&mut self, id: &str, owner: &Owner) -> Result<Option<(Job, [Capture; 2])>> {
        let is_lost = self.is_lost_and_unsettled(id)?;
        let transaction = self.database.transaction()?;
        let Some((job, [stdout_total, stderr_total])) = read_job(&transaction, id, owner, is_lost)?
        else {
            return Ok(None);
        };
        let mut pieces = transaction.prepare_cached(
            "SELECT start, bytes FROM output WHERE job = ? AND stream = ? ORDER BY start",
        )?;
        let mut load = |stream: u8, total| -> Result<Capture> {
            let rows = pieces.query_map(params![id, stream], |piece| {
                Ok((piece.get::<_, i64>(0)? as u64, piece.get(1)?))
            })?;
            Ok(Capture::restore(
                rows.collect::<rusqlite::Result<Vec<_>>>()?,
                total,
            ))
        };
        Ok(Some((
            job,
            [load(0, stdout_total)?, load(1, stderr_total)?],
        )))
    }

    /// On a full disk the status of a lost job cannot be written, but it can still be told.
    fn is_lost_and_unsettled(&self, id: &str) -> Result<bool> {
        let mut query = self
            .database
            .prepare_cached("SELECT runner FROM jobs WHERE id = ? AND ended IS NULL")?;
        let runner: Option<String> = query.query_row([id], |row| row.get(0)).optional()?;
        Ok(runner.is_some_and(|runner| !self.is_alive(&runner)) && self.settle_lost().is_err())
    }

    /// Those that are running, and the latest that are not.
    pub fn list(&self, owner: &Owner, most: u32) -> Result<Vec<Job>> {
        let _on_a_full_disk = self.settle_lost();
        let query = format!(
            "SELECT {COLUMNS} FROM jobs INDEXED BY jobs_running
             WHERE ended IS NULL AND workspace = ?1 AND caller = ?2
             UNION ALL SELECT * FROM (
                 SELECT {COLUMNS} FROM jobs
                 WHERE workspace = ?1 AND caller = ?2
                     AND ended IS NOT NULL AND coalesce(expires > ?3, 1)
                 ORDER BY created DESC LIMIT ?4
             )"
        );
        let mut query = self.database.prepare_cached(&query)?;
        let values = params![
            owner.workspace.as_os_str().as_bytes(),
            owner.caller,
            now_ms(),
            most
        ];
        query.query_and_then(values, job_from)?.collect()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = std::fs::remove_file(self.runners.join(&self.runner));
        }
    }
}

/// Also returns how long each stream is.
fn read_job(
    database: &Connection,
    id: &str,
    owner: &Owner,
    is_lost: bool,
) -> Result<Option<(Job, [u64; 2])>> {
    let query = format!(
        "SELECT {COLUMNS} FROM jobs
         WHERE id = ? AND workspace = ? AND caller = ? AND coalesce(expires > ?, 1)"
    );
    let mut query = database.prepare_cached(&query)?;
    let mut rows = query.query(params![
        id,
        owner.workspace.as_os_str().as_bytes(),
        owner.caller,
        now_ms()
    ])?;
    let Some(row) = rows.next()? else {
        return Ok(None);
    };
    let mut job = job_from(row)?;
    job.final_status = job.final_status.or_else(|| is_lost.then(Status::lost));
    let total = |column: &str| row.get::<_, i64>(column).map(|bytes| bytes as u64);
    Ok(Some((
        job,
        [total("stdout_total")?, total("stderr_total")?],
    )))
}

fn job_from(row: &Row) -> Result<Job> {
    Ok(Job {
        id: row.get("id")?,
        command: row.get("command")?,
        created: row.get("created")?,
        ttl: row.get("ttl")?,
        is_evictable: row.get("is_evictable")?,
        poll_interval: row.get("poll_interval")?,
        reply_limit: row
            .get::<_, Option<i64>>("reply_limit")?
            .map(|limit| limit as usize),
        ended: row.get("ended")?,
        final_status: row
            .get::<_, Option<String>>("ending")?
            .map(|json| serde_json::from_str(&json))
            .transpose()?,
    })
}

fn write(
    database: &Connection,
    id: &str,
    output: &[Unsaved; 2],
    final_status: Option<&Status>,
) -> Result<()> {
    for (stream, unsaved) in (0_u8..).zip(output) {
        let forget = "DELETE FROM output
                      WHERE job = ? AND stream = ? AND start >= ? AND start + length(bytes) <= ?";
        database.prepare_cached(forget)?.execute(params![
            id,
            stream,
            unsaved.gap.start as i64,
            unsaved.gap.end as i64
        ])?;
        for (start, bytes) in &unsaved.runs {
            database
                .prepare_cached("INSERT INTO output VALUES (?, ?, ?, ?)")?
                .execute(params![id, stream, *start as i64, bytes])?;
        }
    }
    let ended = final_status.map(|_| now_ms());
    let final_status = final_status.map(serde_json::to_string).transpose()?;
    let update = "UPDATE jobs SET stdout_total = ?1, stderr_total = ?2,
                      ended = ?3, expires = ?3 + ttl, ending = ?4
                  WHERE id = ?5";
    let [stdout_total, stderr_total] = output.each_ref().map(|unsaved| unsaved.total as i64);
    database.prepare_cached(update)?.execute(params![
        stdout_total,
        stderr_total,
        ended,
        final_status,
        id
    ])?;
    if ended.is_some() {
        count_and_evict(database, id)?;
    }
    Ok(())
}

/// Counts a job that has just ended, and makes room for it, however large it is.
fn count_and_evict(database: &Connection, id: &str) -> Result<()> {
    let count = "UPDATE jobs SET size = ?2 + length(command)
                     + (SELECT coalesce(sum(length(bytes)), 0) FROM output WHERE job = ?1)
                 WHERE id = ?1 AND is_evictable";
    database
        .prepare_cached(count)?
        .execute(params![id, RECORD_BYTES])?;
    evict(database, id, 0)
}

/// Removes the oldest jobs but `id`, until there is this much room.
fn evict(database: &Connection, id: &str, room: i64) -> Result<()> {
    let evict = "DELETE FROM jobs WHERE (SELECT bytes FROM usage) > ?2 AND id =
                     (SELECT id FROM jobs WHERE size IS NOT NULL AND id != ?1
                      ORDER BY ended LIMIT 1)";
    let mut evict = database.prepare_cached(evict)?;
    while evict.execute(params![id, MAX_FINISHED_BYTES - room])? > 0 {}
    Ok(())
}

fn migrate(database: &mut Connection) -> Result<()> {
    let version: i64 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let pending = usize::try_from(version)
        .ok()
        .and_then(|done| MIGRATIONS.get(done..));
    let pending = pending.ok_or(StoreError::Version(version))?;
    if version == 0 {
        database.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;")?;
    }
    if !pending.is_empty() {
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        pending
            .iter()
            .try_for_each(|script| transaction.execute_batch(script))?;
        transaction.commit()?;
    }
    Ok(())
}
