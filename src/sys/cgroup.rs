//! Memory and process limits by cgroup, where the server's own cgroup is its to subdivide.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::model::Resources;

const MOUNT: &str = "/sys/fs/cgroup";
/// The kernel has no more process ids than this.
const MAX_PROCESSES: u64 = 1 << 22;

/// The names that differ between the two versions of cgroups.
#[derive(Debug)]
struct Interface {
    memory_limit: &'static str,
    swap_limit: &'static str,
    /// Whether `swap_limit` counts memory and swap together.
    swap_includes_memory: bool,
    memory_events: &'static str,
    memory_usage: &'static str,
}

const V1: Interface = Interface {
    memory_limit: "memory.limit_in_bytes",
    swap_limit: "memory.memsw.limit_in_bytes",
    swap_includes_memory: true,
    memory_events: "memory.oom_control",
    memory_usage: "memory.usage_in_bytes",
};
const V2: Interface = Interface {
    memory_limit: "memory.max",
    swap_limit: "memory.swap.max",
    swap_includes_memory: false,
    memory_events: "memory.events",
    memory_usage: "memory.current",
};

/// A folder for each controller. Under version 2 they are one and the same.
#[derive(Debug)]
pub struct Cgroup {
    memory: PathBuf,
    pids: PathBuf,
    interface: &'static Interface,
}

/// How often each limit has been reached.
#[derive(Clone, Copy, Debug, Default)]
pub struct LimitEvents {
    pub memory_kills: u64,
    pub refused_forks: u64,
}

impl Cgroup {
    /// Makes one below the server's own. `nursery` leads the session of the server's helpers.
    pub fn create_root(nursery: Pid) -> io::Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller: &str| {
            let prefix = format!("{controller}:/");
            let path = memberships
                .lines()
                .find_map(|line| line.split_once(':')?.1.strip_prefix(&prefix))?;
            Some(Path::new(MOUNT).join(controller).join(path))
        };
        let name = format!("shellfence-{}", super::random_id());
        if let Some((memory, pids)) = own("memory").zip(own("pids")) {
            return Self {
                memory,
                pids,
                interface: &V1,
            }
            .create_child(&name);
        }
        let unified = own("").ok_or(io::ErrorKind::NotFound)?;
        share_controllers(&unified, nursery)?;
        let root = Self {
            memory: unified.clone(),
            pids: unified,
            interface: &V2,
        }
        .create_child(&name)?;
        enable_controllers_below(&root.memory).inspect_err(|_| root.remove())?;
        Ok(root)
    }

    fn create_child(&self, name: &str) -> io::Result<Self> {
        let child = Self {
            memory: self.memory.join(name),
            pids: self.pids.join(name),
            interface: self.interface,
        };
        child
            .folders()
            .try_for_each(fs::create_dir_all)
            .inspect_err(|_| child.remove())?;
        Ok(child)
    }

    fn remove(&self) {
        self.folders()
            .for_each(|folder| drop(fs::remove_dir(folder)));
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.memory]
            .into_iter()
            .chain((self.pids != self.memory).then_some(&self.pids))
    }

    /// Moves the process into a new cgroup below this one. Not for two threads at once.
    pub fn enclose(&self, pid: i32, limits: Resources) -> io::Result<Self> {
        for folder in self.folders() {
            // Those of cells that have ended are empty, and only those can be removed.
            folder
                .read_dir()?
                .flatten()
                .for_each(|entry| drop(fs::remove_dir(entry.path())));
        }
        let child = self.create_child(&pid.to_string())?;
        if let Some(bytes) = limits.memory {
            let Interface {
                memory_limit,
                swap_limit,
                swap_includes_memory,
                ..
            } = self.interface;
            fs::write(child.memory.join(memory_limit), bytes.to_string())?;
            let swap = if *swap_includes_memory { bytes } else { 0 };
            let _without_swap_accounting =
                fs::write(child.memory.join(swap_limit), swap.to_string());
        }
        if let Some(count) = limits.processes {
            // The enclosed process is one of them.
            fs::write(
                child.pids.join("pids.max"),
                (count + 1).min(MAX_PROCESSES).to_string(),
            )?;
        }
        for folder in child.folders() {
            fs::write(folder.join("cgroup.procs"), pid.to_string())?;
        }
        Ok(child)
    }

    pub fn events(&self) -> LimitEvents {
        let count =
            |file: PathBuf, key| counter(&fs::read_to_string(file).unwrap_or_default(), key);
        LimitEvents {
            memory_kills: count(self.memory.join(self.interface.memory_events), "oom_kill"),
            refused_forks: count(self.pids.join("pids.events"), "max"),
        }
    }

    /// Memory that counts towards the limit and that the kernel cannot drop, such as files in a
    /// tmpfs.
    pub fn pinned_bytes(&self) -> io::Result<u64> {
        let usage = fs::read_to_string(self.memory.join(self.interface.memory_usage))?;
        let usage: u64 = usage.trim().parse().map_err(io::Error::other)?;
        let statistics = fs::read_to_string(self.memory.join("memory.stat"))?;
        let cached = counter(&statistics, "active_file") + counter(&statistics, "inactive_file");
        Ok(usage.saturating_sub(cached))
    }
}

/// A number from a table of `key value` lines.
fn counter(table: &str, key: &str) -> u64 {
    let value = table
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or(0)
}

fn enable_controllers_below(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("cgroup.subtree_control"), "+memory +pids")
}

/// A cgroup that hands out controllers can hold no process. If all of its processes are ours,
/// they move down.
fn share_controllers(own: &Path, nursery: Pid) -> io::Result<()> {
    let Err(error) = enable_controllers_below(own) else {
        return Ok(());
    };
    let members = fs::read_to_string(own.join("cgroup.procs"))?;
    let is_ours = |pid: Pid| {
        pid == rustix::process::getpid() || rustix::process::getsid(Some(pid)) == Ok(nursery)
    };
    let mut pids = members
        .lines()
        .map(|member| member.parse().ok().and_then(Pid::from_raw));
    if error.kind() != io::ErrorKind::ResourceBusy || !pids.all(|pid| pid.is_some_and(is_ours)) {
        return Err(error);
    }
    let leaf = own.join("server");
    fs::create_dir_all(&leaf)?;
    // One that has ended meanwhile need not move, and one that cannot fails the next step.
    members
        .lines()
        .for_each(|member| drop(fs::write(leaf.join("cgroup.procs"), member)));
    enable_controllers_below(own)
}
