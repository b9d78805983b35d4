//! Memory and process limits by cgroup, where the server's own cgroup is its to subdivide.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::sandbox::Resources;

const MOUNT: &str = "/sys/fs/cgroup";

/// This server's folders. Under version 2 they are one and the same.
#[derive(Debug)]
pub struct Cgroups {
    memory: PathBuf,
    pids: PathBuf,
    is_unified: bool,
}

/// One cell's.
#[derive(Debug)]
pub struct Cgroup {
    memory_events: PathBuf,
    pids_events: PathBuf,
}

impl Cgroups {
    /// `nursery` leads the session of the server's helpers.
    pub fn find(nursery: Option<Pid>) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |controller: &str| {
            let path = memberships
                .lines()
                .find_map(|line| line.split_once(':')?.1.strip_prefix(&format!("{controller}:/")))?;
            Some(Path::new(MOUNT).join(controller).join(path))
        };
        let name = format!("shellfence-{}", crate::text::random_id());
        let (memory, pids, is_unified) = match (own("memory"), own("pids")) {
            (Some(memory), Some(pids)) => (memory, pids, false),
            _ => own("").filter(|own| share_controllers(own, nursery).is_ok()).map(|own| (own.clone(), own, true))?,
        };
        let found = Self { memory: memory.join(&name), pids: pids.join(&name), is_unified };
        let made = found.folders().iter().try_for_each(fs::create_dir);
        if made.and_then(|()| if is_unified { enable_below(&found.memory) } else { Ok(()) }).is_err() {
            found.folders().iter().for_each(|folder| drop(fs::remove_dir(folder)));
            return None;
        }
        Some(found)
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        [self.memory.clone()].into_iter().chain((!self.is_unified).then(|| self.pids.clone())).collect()
    }

    pub fn enclose(&self, cell: i32, limits: Resources) -> io::Result<Cgroup> {
        let name = cell.to_string();
        for folder in self.folders() {
            // Those of cells that have ended are empty, and only those can be removed.
            folder.read_dir()?.flatten().for_each(|entry| drop(fs::remove_dir(entry.path())));
            fs::create_dir_all(folder.join(&name))?;
        }
        let (memory, pids) = (self.memory.join(&name), self.pids.join(&name));
        if let Some(bytes) = limits.memory.map(|bytes| bytes.to_string()) {
            let (limit, swap, swap_limit) = match self.is_unified {
                true => ("memory.max", "memory.swap.max", "0"),
                false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", &*bytes),
            };
            fs::write(memory.join(limit), &bytes)?;
            let _without_swap_accounting = fs::write(memory.join(swap), swap_limit);
        }
        if let Some(count) = limits.processes {
            // The cell is one of them, and the kernel has no more than 2^22.
            fs::write(pids.join("pids.max"), (count + 1).min(1 << 22).to_string())?;
        }
        self.folders().iter().try_for_each(|folder| fs::write(folder.join(&name).join("cgroup.procs"), &name))?;
        let memory_events = memory.join(if self.is_unified { "memory.events" } else { "memory.oom_control" });
        Ok(Cgroup { memory_events, pids_events: pids.join("pids.events") })
    }
}

fn enable_below(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("cgroup.subtree_control"), "+memory +pids")
}

/// A cgroup that hands out controllers can hold no process. If all of its processes are ours, they move down.
fn share_controllers(own: &Path, nursery: Option<Pid>) -> io::Result<()> {
    let Err(error) = enable_below(own) else { return Ok(()) };
    let members = fs::read_to_string(own.join("cgroup.procs"))?;
    let is_ours = |member: &str| {
        let pid = member.parse().ok().and_then(Pid::from_raw);
        pid == Some(rustix::process::getpid()) || (pid.is_some() && rustix::process::getsid(pid).ok() == nursery)
    };
    if error.kind() != io::ErrorKind::ResourceBusy || !members.lines().all(is_ours) {
        return Err(error);
    }
    let leaf = own.join("server");
    fs::create_dir_all(&leaf)?;
    members.lines().for_each(|member| drop(fs::write(leaf.join("cgroup.procs"), member)));
    enable_below(own)
}

impl Cgroup {
    /// How often the memory limit has killed a process, and the process limit has refused a fork.
    pub fn hits(&self) -> [u64; 2] {
        [(&self.memory_events, "oom_kill "), (&self.pids_events, "max ")].map(|(file, key)| {
            let events = fs::read_to_string(file).unwrap_or_default();
            events.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
        })
    }
}
