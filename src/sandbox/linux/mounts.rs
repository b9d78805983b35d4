//! Builds a cell's view of the file system, which holds only what is granted.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};

use super::{Step, checked, open_exactly};
use crate::sandbox::wire::{Access, Grant, Layout};

/// Where the nursery keeps what cells share. Any folder would do that is never granted.
const STORE: &str = "/dev/pts";
/// `/tmp` and `/dev/shm` together. They live in memory.
const STORE_OPTIONS: &std::ffi::CStr = c"size=2g,nr_inodes=1m";
const PRIVATE_FOLDERS: [(&str, &str); 2] = [("tmp", "/tmp"), ("shm", "/dev/shm")];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Out of every command's reach, once the real `/proc` covers it.
const BACKSTAGE: &str = "/proc";
const SECOND_VIEW: &str = "/proc/view";
const STAND_IN_FILE: &str = "/proc/file";
const STAND_IN_FOLDER: &str = "/proc/folder";

const PLAIN: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

/// Runs in the nursery.
pub fn make_store() -> io::Result<()> {
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", downstream).step("detaching from the host's mounts")?;
    rustix::mount::mount("shellfence", STORE, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, STORE_OPTIONS)
        .step("mounting the private /tmp")?;
    for name in ["tmp", "shm", "root"] {
        let folder = Path::new(STORE).join(name);
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777))?;
    }
    Ok(())
}

pub fn build(layout: &Layout) -> io::Result<()> {
    // Everything is picked up while the host's tree is in reach, and put down once it is gone.
    let mut trees = Vec::new();
    for (name, target) in PRIVATE_FOLDERS.into_iter().filter(|(_, target)| !is_granted(layout, target.as_ref())) {
        trees.push((Path::new(target), copy_tree(&Path::new(STORE).join(name), PLAIN)?));
    }
    for device in DEVICES.map(Path::new).into_iter().filter(|device| !is_granted(layout, device)) {
        trees.push((device, copy_tree(device, READ_ONLY)?));
    }
    for grant in &layout.grants {
        trees.push((&grant.path, copy_tree(&grant.path, attributes_of(grant))?));
    }
    // Root can write the kernel's settings under /proc without any capability.
    let proc = new_file_system("proc", &[], PLAIN | READ_ONLY)?;
    let terminals = new_file_system("devpts", &[("ptmxmode", "0666")], MountAttrFlags::MOUNT_ATTR_NOSUID)?;
    trees.push((Path::new("/dev/pts"), terminals));

    let mut skeletons = vec![enter_empty_root()?];
    for (target, tree) in &trees {
        make_room(layout, target, is_folder(tree)?, &mut skeletons)?;
        attach(tree, target)?;
    }
    let device_links = DEVICE_LINKS.map(|(place, text)| (Path::new(place), Path::new(text)));
    for (place, text) in layout.links.iter().map(|(place, text)| (&**place, &**text)).chain(device_links) {
        // In the shared /tmp, another cell may have made it already.
        let _ = make_parents(layout, place, &mut skeletons).and_then(|()| symlink(text, place));
    }
    make_stand_ins()?;
    for skeleton in &skeletons {
        set_attributes(skeleton, READ_ONLY, 0)?;
    }
    mask(layout)?;
    attach(&proc, BACKSTAGE.as_ref())
}

fn is_granted(layout: &Layout, path: &Path) -> bool {
    layout.grants.iter().any(|grant| path.starts_with(&grant.path))
}

fn attributes_of(grant: &Grant) -> MountAttrFlags {
    let base = if grant.path.starts_with("/dev") { MountAttrFlags::MOUNT_ATTR_NOSUID } else { PLAIN };
    if grant.access == Access::Write { base } else { base | READ_ONLY }
}

fn is_folder(descriptor: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(descriptor)?.st_mode).is_dir())
}

fn copy_tree(path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree =
        rustix::mount::open_tree(open_exactly(path)?, "", flags).step(format_args!("binding {}", path.display()))?;
    set_attributes(&tree, attributes, libc::AT_RECURSIVE)?;
    Ok(tree)
}

/// Also makes the mount private, so that nothing the host mounts later shows up writable beneath it.
fn set_attributes(mount: &OwnedFd, attributes: MountAttrFlags, flags: libc::c_int) -> io::Result<()> {
    let propagation = MountPropagationFlags::PRIVATE.bits().into();
    let request = libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation, userns_fd: 0 };
    let (flags, size) = (flags | libc::AT_EMPTY_PATH, size_of_val(&request));
    // SAFETY: the path is a C string, and `request` is `size` bytes long. The kernel only reads them.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &request, size) };
    checked(result).map(drop).step("setting a mount's attributes")
}

fn new_file_system(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let mount = || {
        let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        options.iter().try_for_each(|(key, value)| rustix::mount::fsconfig_set_string(&context, *key, *value))?;
        rustix::mount::fsconfig_create(&context)?;
        rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    mount().step(format_args!("mounting {kind}"))
}

fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    attach_to(tree, &open_exactly(target)?, target)
}

fn attach_to(tree: &OwnedFd, place: &OwnedFd, target: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    match rustix::mount::move_mount(tree.as_fd(), "", place, "", flags) {
        Err(rustix::io::Errno::NOENT) => Err(io::ErrorKind::StaleNetworkFileHandle.into()),
        attached => attached.step(format_args!("mounting {}", target.display())),
    }
}

fn new_skeleton(place: &Path) -> io::Result<OwnedFd> {
    let skeleton = new_file_system("tmpfs", &[("mode", "0755")], PLAIN)?;
    attach(&skeleton, place)?;
    Ok(skeleton)
}

fn enter_empty_root() -> io::Result<OwnedFd> {
    let root = new_skeleton(&Path::new(STORE).join("root"))?;
    rustix::process::fchdir(&root)?;
    rustix::process::pivot_root(".", ".").step("changing the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("detaching the host's root")?;
    rustix::process::chdir("/")?;
    Ok(root)
}

/// The first folder below `/tmp` or `/dev/shm` on the way to `path`, if that is the private one.
fn top_of_private(layout: &Layout, path: &Path) -> Option<PathBuf> {
    let mut private = PRIVATE_FOLDERS.iter().map(|(_, folder)| Path::new(folder));
    let folder = private.find(|folder| path.starts_with(folder) && !is_granted(layout, folder))?;
    Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?))
}

/// Commands write the private folders, so the way to a grant below one gets a read-only mount of its own.
fn make_parents(layout: &Layout, path: &Path, skeletons: &mut Vec<OwnedFd>) -> io::Result<()> {
    if let Some(top) = top_of_private(layout, path).filter(|top| top != path && !super::is_mounted(top)) {
        make_mount_point(&top, true)?;
        skeletons.push(new_skeleton(&top)?);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))
}

fn make_room(layout: &Layout, target: &Path, is_folder: bool, skeletons: &mut Vec<OwnedFd>) -> io::Result<()> {
    if target.parent().is_some_and(|parent| is_granted(layout, parent)) {
        return Ok(());
    }
    make_parents(layout, target, skeletons)
        .and_then(|()| make_mount_point(target, is_folder))
        .step(format_args!("making room for {}", target.display()))
}

fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    let create = || match is_folder {
        true => fs::create_dir(path),
        false => Ok(rustix::fs::mknodat(CWD, path, FileType::RegularFile, rustix::fs::Mode::RUSR, 0)?),
    };
    create().or_else(|error| match path.symlink_metadata() {
        Ok(there) if (there.is_dir(), there.is_file()) == (is_folder, !is_folder) => Ok(()),
        Ok(_) => fs::remove_file(path).and_then(|()| create()),
        Err(_) => Err(error),
    })
}

/// They give a permission error. The file is not empty, because some archivers never open an empty one.
fn make_stand_ins() -> io::Result<()> {
    fs::create_dir_all(SECOND_VIEW)?;
    fs::DirBuilder::new().mode(0o000).create(STAND_IN_FOLDER)?;
    fs::File::options().write(true).create_new(true).mode(0o000).open(STAND_IN_FILE)?.set_len(1)
}

fn mask(layout: &Layout) -> io::Result<()> {
    for grant in layout.grants.iter().filter(|grant| grant.access == Access::Write) {
        pin_folders(layout, &grant.path)?;
    }
    layout.protected.iter().try_for_each(|path| attach(&copy_tree(path, READ_ONLY)?, path))?;
    layout.hidden.iter().try_for_each(|path| cover(path))
}

/// A copy of a mount is read-only if the mount is, so call this once the root has been made so.
fn cover(path: &Path) -> io::Result<()> {
    let target = open_exactly(path)?;
    let stand_in = if is_folder(&target)? { STAND_IN_FOLDER } else { STAND_IN_FILE };
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    attach_to(&rustix::mount::open_tree(CWD, stand_in, flags).step("copying a stand-in")?, &target, path)
}

/// Keeps the folders above each mask from being renamed, which would carry a file away from its pattern.
///
/// A folder cannot be renamed while it is a mount point anywhere in the namespace. Mounting on it in a second
/// view leaves the first view in one piece, so that files still move between folders without EXDEV.
fn pin_folders(layout: &Layout, root: &Path) -> io::Result<()> {
    let masks = layout.hidden.iter().chain(&layout.protected).filter_map(|mask| mask.strip_prefix(root).ok());
    let folders: BTreeSet<_> =
        masks.flat_map(|mask| mask.ancestors().skip(1)).filter(|f| f.parent().is_some()).collect();
    if folders.is_empty() {
        return Ok(());
    }
    attach(&copy_tree(root, READ_ONLY)?, SECOND_VIEW.as_ref())?;
    // Deepest first, since each mount covers what is below it.
    folders.iter().rev().try_for_each(|folder| cover(&Path::new(SECOND_VIEW).join(folder)))
}
