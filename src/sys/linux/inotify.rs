//! Watches that leave room for the user's other programs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::sys::inotify::{Event, EventKind, WatchFor};

/// Others can change these behind the kernel's back: NFS, SMB, CIFS, 9P, FUSE (and virtiofs), Ceph.
const REMOTE_FILE_SYSTEMS: [u32; 6] = [
    0x6969,
    0xfe53_4d42,
    0xff53_4d42,
    0x0102_1997,
    0x6573_5546,
    0x00c3_6400,
];
/// The machine's limit, and that of the user namespace.
const LIMIT_FILES: [&str; 2] = [
    "/proc/sys/fs/inotify/max_user_watches",
    "/proc/sys/user/max_inotify_watches",
];
const KINDS: [(ReadFlags, EventKind); 5] = [
    (
        ReadFlags::CREATE.union(ReadFlags::MOVED_TO),
        EventKind::Arrived,
    ),
    (
        ReadFlags::DELETE.union(ReadFlags::MOVED_FROM),
        EventKind::Left,
    ),
    (ReadFlags::ATTRIB, EventKind::Attributes),
    (
        ReadFlags::MODIFY.union(ReadFlags::CLOSE_WRITE),
        EventKind::Written,
    ),
    (ReadFlags::CLOSE_NOWRITE, EventKind::Read),
];
const MAX_SHARES: usize = 256;
const MIN_SHARE_SIZE: usize = 128;

#[derive(Debug)]
pub struct Watches {
    inotify: Option<OwnedFd>,
    /// A folder that has moved is added again, and keeps its number.
    in_use: HashSet<i32>,
    allowance: Allowance,
}

/// Editors need watches too, so all of a user's servers share half of the limit.
///
/// That half is cut into shares. A server holds a share by binding an abstract socket with the
/// share's name, which the kernel frees however the server ends.
#[derive(Debug)]
struct Allowance {
    share_size: usize,
    untried: std::ops::Range<usize>,
    held: Vec<UnixDatagram>,
}

impl Allowance {
    fn new() -> Self {
        let read = |file| {
            std::fs::read_to_string(file)
                .ok()?
                .trim()
                .parse::<usize>()
                .ok()
        };
        let half = LIMIT_FILES
            .into_iter()
            .filter_map(read)
            .min()
            .unwrap_or(8192)
            / 2;
        let share_size = (half / MAX_SHARES).max(MIN_SHARE_SIZE);
        Self {
            share_size,
            untried: 0..half / share_size,
            held: Vec::new(),
        }
    }

    fn size(&self) -> usize {
        self.held.len() * self.share_size
    }

    /// Returns whether a share was to be had.
    fn grow(&mut self) -> bool {
        let user = rustix::process::geteuid().as_raw();
        let claim = |share| {
            let name = SocketAddr::from_abstract_name(format!("shellfence-watches-{user}-{share}"));
            let socket = UnixDatagram::bind_addr(&name.ok()?).ok()?;
            // Only the name is wanted.
            let _ = socket.shutdown(std::net::Shutdown::Both);
            Some(socket)
        };
        let claimed = self.untried.find_map(claim);
        claimed.map(|socket| self.held.push(socket)).is_some()
    }

    fn halve_for_good(&mut self) {
        self.held.truncate(self.held.len() / 2);
        self.untried = 0..0;
    }
}

impl Default for Watches {
    fn default() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self {
            inotify,
            in_use: HashSet::new(),
            allowance: Allowance::new(),
        }
    }
}

impl Watches {
    /// `None` if this path cannot be watched, and must be polled.
    pub fn add(&mut self, path: &Path, wanted: WatchFor) -> Option<i32> {
        let inotify = self.inotify.as_ref()?;
        if self.in_use.len() >= self.allowance.size() && !self.allowance.grow() {
            return None;
        }
        if REMOTE_FILE_SYSTEMS.contains(&(rustix::fs::statfs(path).ok()?.f_type as u32)) {
            return None;
        }
        let arrivals = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
        let flags = match wanted {
            WatchFor::Entries => {
                arrivals | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::ATTRIB
            }
            WatchFor::Writes => WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
            WatchFor::Uses => arrivals | WatchFlags::MODIFY | WatchFlags::CLOSE_NOWRITE,
        };
        // A folder that has taken a file's place keeps what its own watch asks for.
        let added = inotify::add_watch(
            inotify,
            path,
            flags | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD,
        );
        match added {
            Ok(watch) => drop(self.in_use.insert(watch)),
            // Other programs hold more than their half, and this one has taken the rest.
            Err(Errno::NOSPC) => self.allowance.halve_for_good(),
            Err(_) => {}
        }
        added.ok()
    }

    pub fn remove(&mut self, watch: i32) {
        self.in_use.remove(&watch);
        if let Some(inotify) = &self.inotify {
            // The kernel has already removed the watch of a folder that is gone.
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    /// Whether the user has run out of watches. Remove them all, and add what can still be had.
    pub fn holds_too_many(&self) -> bool {
        self.in_use.len() > self.allowance.size()
    }

    pub fn has_events(&self) -> bool {
        let has_none = |inotify| rustix::io::ioctl_fionread(inotify) == Ok(0);
        !self.inotify.iter().all(has_none)
    }

    /// It is readable while there are events.
    pub fn descriptor(&self) -> Option<OwnedFd> {
        self.inotify.as_ref()?.try_clone().ok()
    }

    /// Returns false if events were lost.
    pub fn drain(&mut self, mut handle: impl FnMut(Event)) -> bool {
        let Some(inotify) = &self.inotify else {
            return true;
        };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut is_complete = true;
        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(error) => return is_complete && error == Errno::AGAIN,
            };
            is_complete &= !event
                .events()
                .intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT);
            let mut kinds = KINDS.iter();
            if let Some((_, kind)) = kinds.find(|(flags, _)| event.events().intersects(*flags)) {
                let name = event.file_name().unwrap_or_default();
                handle(Event {
                    watch: event.wd(),
                    name: OsStr::from_bytes(name.to_bytes()).into(),
                    kind: *kind,
                });
            }
        }
    }
}
