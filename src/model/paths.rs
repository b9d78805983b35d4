//! Path arithmetic that does not look at the disk.

use std::path::{Component, Path, PathBuf};

/// The longest path that the kernel takes.
pub const MAX_PATH_BYTES: usize = 4096;

/// For `serde_as`. serde refuses a path that is not UTF-8, and file names need not be.
pub type Raw = serde_with::FromInto<std::ffi::OsString>;

/// Removes `.` and `..`.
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

/// `file` with text added to its name.
pub fn with_ending(file: &Path, ending: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// The last part of a word that may be a path.
pub fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub fn is_under_any(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

/// Where a path leads, and the symbolic links on the way. `sys::fs::trace` makes one.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Free of links. Parts that do not exist yet are kept as written.
    pub real: PathBuf,
    /// Each link's own place, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub exists: bool,
}

impl Trace {
    /// A link that lies in one of the `writable` folders and leads out of it. A command may have
    /// planted it.
    pub fn link_leaving(&self, writable: &[PathBuf]) -> Option<&PathBuf> {
        let leaves = |link: &Path, root| link.starts_with(root) && !self.real.starts_with(root);
        self.link_places()
            .find(|link| writable.iter().any(|root| leaves(link, root)))
    }

    pub fn link_places(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().map(|(place, _)| place)
    }

    /// Every name whose replacement would change what the path means.
    pub fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.link_places().chain([&self.real])
    }
}

/// Whether it is in a dot-file or dot-folder at the top of a home folder, other than the cache.
pub fn is_among_dot_files(path: &Path, is_home: impl Fn(&Path) -> bool) -> bool {
    path.ancestors().any(|place| {
        let name = place.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b".")
            && name != ".cache"
            && place.parent().is_some_and(&is_home)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_are_removed_and_never_climb_above_the_root() {
        assert_eq!(normalize("/a/./b/../c".as_ref()), Path::new("/a/c"));
        assert_eq!(normalize("/../../a".as_ref()), Path::new("/a"));
    }

    #[test]
    fn only_a_link_that_leads_out_of_a_writable_folder_is_suspect() {
        let to = |real: &str| Trace {
            real: real.into(),
            links: vec![("/work/link".into(), real.into())],
            exists: true,
        };
        assert!(to("/secret").link_leaving(&["/work".into()]).is_some());
        assert!(to("/work/data").link_leaving(&["/work".into()]).is_none());
        assert!(to("/secret").link_leaving(&["/other".into()]).is_none());
    }
}
