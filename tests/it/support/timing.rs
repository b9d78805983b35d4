//! Ways to put events in a known order, so that no test depends on the speed of the machine.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::{eventually, signal};

/// Shell code that waits until the test makes the file `go`.
pub const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.02; done";

/// For a test whose set-up must beat a time limit, which it then waits out.
/// `attempt` returns `None` if the set-up came too late, and is tried again with a longer limit.
#[track_caller]
pub fn with_time_enough<T>(attempt: impl FnMut(Duration) -> Option<T>) -> T {
    let limits = [1, 4, 16].map(Duration::from_secs);
    let result = limits.into_iter().find_map(attempt);
    result.expect("the set-up never beat the time limit")
}

/// `None` if the deadline comes first.
pub fn before(deadline: Instant, mut holds: impl FnMut() -> bool) -> Option<()> {
    while !holds() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    (Instant::now() < deadline).then_some(())
}

/// The fields of /proc/PID/stat that follow the name, the first being the state.
fn stat_fields(pid: u32) -> Option<Vec<String>> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, fields) = stat.rsplit_once(") ")?;
    Some(fields.split(' ').map(String::from).collect())
}

/// The processor time of all of a process's threads, in hundredths of a second.
pub fn work_done(pid: u32) -> u64 {
    let fields = stat_fields(pid).unwrap();
    let user: u64 = fields[11].parse().unwrap();
    let system: u64 = fields[12].parse().unwrap();
    user + system
}

/// Processes that stay stopped until this is dropped.
pub struct Paused(Vec<u32>);

impl Paused {
    pub fn new(pids: Vec<u32>) -> Self {
        for &pid in &pids {
            signal(pid, Signal::STOP);
            eventually("the process has stopped", || {
                stat_fields(pid).is_none_or(|fields| ["T", "Z"].contains(&fields[0].as_str()))
            });
        }
        Self(pids)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        for pid in self.0.iter().filter_map(|pid| Pid::from_raw(*pid as i32)) {
            // It may have been killed meanwhile.
            let _ = rustix::process::kill_process(pid, Signal::CONT);
        }
    }
}
