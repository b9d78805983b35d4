//! Path arithmetic that the policy and the sandbox share.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

/// The kernel's own bound on links in one lookup.
const MAX_LINKS: usize = 40;

pub fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute())
}

/// Where trust records and the default job store live.
pub fn state_dir() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let base = named.filter(|path| path.is_absolute()).or_else(|| Some(home()?.join(".local/state")))?;
    Some(base.join("shellfence"))
}

/// Creates `folder` and its missing parents, for their owner alone.
pub fn create_private_dir(folder: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Expands a leading `~`, and starts a relative path from `base`.
pub fn absolute(base: &Path, path: &Path) -> PathBuf {
    let joined = match path.strip_prefix("~").ok().and_then(|rest| Some(home()?.join(rest))) {
        Some(expanded) => expanded,
        None => base.join(path),
    };
    joined.components().collect()
}

/// Removes `.` and `..` without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(clean.pop()),
            Component::CurDir => {}
            other => clean.push(other),
        }
    }
    clean
}

/// A shortage that passes, and says nothing about the file.
pub fn lacks_descriptors(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub fn is_root_or_home(folder: &Path) -> bool {
    folder.parent().is_none() || home().is_some_and(|home| Trace::of(&home).real.starts_with(folder))
}

pub fn is_under_any(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

/// Where a path leads, and the symbolic links on the way.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Free of links. Parts that do not exist yet are kept as written.
    pub real: PathBuf,
    /// Each link's own place, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub exists: bool,
}

impl Trace {
    pub fn of(path: &Path) -> Self {
        let mut trace = Self { exists: true, ..Self::default() };
        trace.follow(path);
        trace
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                Component::RootDir | Component::Prefix(_) => self.real = PathBuf::from("/"),
                Component::Normal(name) => self.enter(Path::new(name)),
            }
        }
    }

    fn enter(&mut self, name: &Path) {
        self.real.push(name);
        match std::fs::read_link(&self.real) {
            Ok(target) if self.links.len() < MAX_LINKS => {
                self.links.push((self.real.clone(), target.clone()));
                self.real.pop();
                self.follow(&target);
            }
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
            _ => self.exists = false,
        }
    }

    /// A link that lies in one of the `writable` folders and leads out of it. A command may have planted it.
    pub fn link_leaving(&self, writable: &[PathBuf]) -> Option<&PathBuf> {
        let leaves =
            |place: &&PathBuf| writable.iter().any(|root| place.starts_with(root) && !self.real.starts_with(root));
        self.links.iter().map(|(place, _)| place).find(leaves)
    }

    /// Every name whose replacement would change what the path means.
    pub fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().map(|(place, _)| place).chain([&self.real])
    }
}

/// Tells one state of a file from another. Symbolic links are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    device: u64,
    inode: u64,
    /// File systems hand a freed inode number straight to the next new file.
    born: Option<SystemTime>,
    changed: Option<(i64, i64, u64)>,
}

impl Stamp {
    pub fn identity_of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), born: metadata.created().ok(), changed: None }
    }

    /// Differs once another file takes the name.
    pub fn identity(path: &Path) -> Option<Self> {
        Some(Self::identity_of(&path.metadata().ok()?))
    }

    pub fn without_content(self) -> Self {
        Self { changed: None, ..self }
    }

    /// Also differs once the file, or the folder's list of entries, is changed in place.
    pub fn content(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let changed = Some((metadata.ctime(), metadata.ctime_nsec(), metadata.len()));
        Some(Self { changed, ..Self::identity_of(&metadata) })
    }
}
