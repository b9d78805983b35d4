//! Memory and process limits by cgroup, where the server's own cgroup is its to subdivide.

mod claim;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub use self::claim::is_run_by_systemd;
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
    /// The server's own. Call it once, since it may move the server.
    pub fn claim_own() -> io::Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller: &str| {
            let prefix = format!("{controller}:/");
            let path = memberships
                .lines()
                .find_map(|line| line.split_once(':')?.1.strip_prefix(&prefix))?;
            Some(Path::new(MOUNT).join(controller).join(path))
        };
        if let Some((memory, pids)) = own("memory").zip(own("pids")) {
            return Ok(Self {
                memory,
                pids,
                interface: &V1,
            });
        }
        let unified = own("").ok_or(io::ErrorKind::NotFound)?;
        claim::claim(&unified)?;
        Ok(Self {
            memory: unified.clone(),
            pids: unified,
            interface: &V2,
        })
    }

    /// Makes one below this, to hold the cgroups of cells.
    pub fn create_branch(&self) -> io::Result<Self> {
        let branch = self.create_child(&format!("shellfence-{}", super::random_id()))?;
        if branch.memory == branch.pids {
            enable_controllers_below(&branch.memory).inspect_err(|_| branch.remove())?;
        }
        Ok(branch)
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
