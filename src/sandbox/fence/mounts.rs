//! Builds a cell's view of the file system, which holds only what is granted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};

use rustix::thread::LinkNameSpaceType;

use super::{file_type, is_access_denied, open_exactly};
use crate::host::system::DEVICES;
use crate::sandbox::SetupError;
use crate::sandbox::wire::During;
use crate::sys::linux::{self, MountDepth};
use crate::workspace::secrets::StandIn;
use crate::workspace::{Access, Grant, Layout, TEMPORARY_FOLDERS};

/// Where the nursery keeps what cells share. Any folder would do that is never granted.
const STORE: &str = "/dev/pts";
/// The temporary folders together. They live in memory.
const STORE_OPTIONS: &std::ffi::CStr = c"size=2g,nr_inodes=1m";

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
/// For the covers that a running cell gains. None of them is secret.
const LATE_BACKSTAGE: &str = "/dev/shellfence/covers";
/// The room in a skeleton. The number is odd enough to know one by.
const SKELETON_FILES: u64 = 1_000_003;
const CLOSED_FILE: &str = "file";
const CLOSED_FOLDER: &str = "folder";

const PLAIN: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

/// A copy of a mount tree that is attached nowhere yet, and where it will go.
struct Tree {
    mount: OwnedFd,
    target: PathBuf,
}

/// Runs in the nursery.
pub fn make_store() -> Result<(), SetupError> {
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", downstream).during("detaching from the host's mounts")?;
    rustix::mount::mount(
        "shellfence",
        STORE,
        "tmpfs",
        MountFlags::NOSUID | MountFlags::NODEV,
        STORE_OPTIONS,
    )
    .during("mounting the private /tmp")?;
    for name in TEMPORARY_FOLDERS
        .map(|(name, _)| name)
        .into_iter()
        .chain(["root"])
    {
        let folder = Path::new(STORE).join(name);
        fs::create_dir(&folder)
            .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)))
            .during("making the private /tmp")?;
    }
    Ok(())
}

pub fn build(layout: &mut Layout) -> Result<(), SetupError> {
    // Everything is picked up while the host's tree is in reach, and put down once it is gone.
    let trees = pick_up_trees(layout)?;
    // Root can write the kernel's settings under /proc without any capability.
    let proc = new_file_system("proc", &[], PLAIN | READ_ONLY)?;

    let mut skeletons = vec![enter_empty_root()?];
    for Tree { mount, target } in &trees {
        make_room(layout, target, file_type(mount)?, &mut skeletons)?;
        attach(mount, target)?;
    }
    let device_links = DEVICE_LINKS.map(|(place, text)| (Path::new(place), Path::new(text)));
    for (place, text) in layout
        .links
        .iter()
        .map(|(place, text)| (&**place, &**text))
        .chain(device_links)
    {
        // In the shared /tmp, another cell may have made it already.
        let _ = make_parents(layout, place, &mut skeletons).map(|()| symlink(text, place));
    }
    for (path, content) in &layout.files {
        make_parents(layout, path, &mut skeletons)?;
        let mode = crate::sys::fs::mode_for(content);
        let written = fs::write(path, content).and_then(|()| fs::set_permissions(path, mode));
        written.during(format_args!("writing {}", path.display()))?;
    }
    [SECOND_VIEW, LATE_BACKSTAGE]
        .into_iter()
        .try_for_each(fs::create_dir_all)
        .and_then(|()| make_covers(BACKSTAGE.as_ref(), layout.stand_ins.values()))
        .during("making the covers for hidden files")?;
    for skeleton in &skeletons {
        set_attributes(skeleton, READ_ONLY, MountDepth::OneMount)?;
    }
    if crate::sys::user::is_root() {
        hide_closed_folders(layout);
    }
    mask(layout)?;
    attach(&proc, BACKSTAGE.as_ref())
}

fn pick_up_trees(layout: &mut Layout) -> Result<Vec<Tree>, SetupError> {
    let mut trees = Vec::new();
    let mut add = |mount, target: &Path| {
        trees.push(Tree {
            mount,
            target: target.into(),
        })
    };
    for (name, target) in TEMPORARY_FOLDERS
        .into_iter()
        .filter(|(_, target)| !layout.is_granted(target.as_ref()))
    {
        add(
            copy_tree(&open_exactly(&Path::new(STORE).join(name))?, PLAIN)?,
            target.as_ref(),
        );
    }
    if let Some(home) = &layout.home {
        add(
            copy_tree(&open_exactly(&home.source)?, PLAIN)?,
            &home.target,
        );
    }
    for device in DEVICES
        .map(Path::new)
        .into_iter()
        .filter(|device| !layout.is_granted(device))
    {
        add(copy_tree(&open_exactly(device)?, READ_ONLY)?, device);
    }
    for grant in layout.grants.clone() {
        match open_exactly(&grant.path) {
            Err(error) if grant.is_optional && is_access_denied(&error) => {
                layout.remove_tree(&grant.path)
            }
            source => add(copy_tree(&source?, attributes_of(&grant))?, &grant.path),
        }
    }
    let terminals = new_file_system(
        "devpts",
        &[("ptmxmode", "0666")],
        MountAttrFlags::MOUNT_ATTR_NOSUID,
    )?;
    add(terminals, "/dev/pts".as_ref());
    Ok(trees)
}

fn attributes_of(grant: &Grant) -> MountAttrFlags {
    let base = if grant.path.starts_with("/dev") {
        MountAttrFlags::MOUNT_ATTR_NOSUID
    } else {
        PLAIN
    };
    if grant.access == Access::Write {
        base
    } else {
        base | READ_ONLY
    }
}

fn copy_tree(source: &OwnedFd, attributes: MountAttrFlags) -> Result<OwnedFd, SetupError> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(source, "", flags).during("binding a granted path")?;
    set_attributes(&tree, attributes, MountDepth::WholeTree)?;
    Ok(tree)
}

fn set_attributes(
    mount: &OwnedFd,
    attributes: MountAttrFlags,
    depth: MountDepth,
) -> Result<(), SetupError> {
    linux::set_mount_attributes(mount, attributes, depth).during("setting a mount's attributes")
}

fn new_file_system(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> Result<OwnedFd, SetupError> {
    let mount = || {
        let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        options.iter().try_for_each(|(key, value)| {
            rustix::mount::fsconfig_set_string(&context, *key, *value)
        })?;
        rustix::mount::fsconfig_create(&context)?;
        rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    mount().during(format_args!("mounting {kind}"))
}

fn attach(tree: &OwnedFd, target: &Path) -> Result<(), SetupError> {
    attach_to(tree, &open_exactly(target)?, target)
}

fn attach_to(tree: &OwnedFd, place: &OwnedFd, target: &Path) -> Result<(), SetupError> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    match rustix::mount::move_mount(tree.as_fd(), "", place, "", flags) {
        Err(rustix::io::Errno::NOENT) => Err(SetupError::Stale),
        attached => attached.during(format_args!("mounting {}", target.display())),
    }
}

fn new_skeleton(place: &Path) -> Result<OwnedFd, SetupError> {
    let files = SKELETON_FILES.to_string();
    let skeleton = new_file_system("tmpfs", &[("mode", "0755"), ("nr_inodes", &files)], PLAIN)?;
    attach(&skeleton, place)?;
    Ok(skeleton)
}

fn enter_empty_root() -> Result<OwnedFd, SetupError> {
    let root = new_skeleton(&Path::new(STORE).join("root"))?;
    rustix::process::fchdir(&root).during("changing the root")?;
    rustix::process::pivot_root(".", ".").during("changing the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).during("detaching the host's root")?;
    rustix::process::chdir("/").during("changing the root")?;
    Ok(root)
}

/// The first folder on the way to `path` that lies in a private one, if any does.
fn top_of_private(layout: &Layout, path: &Path) -> Option<PathBuf> {
    let folder = layout
        .private_folders()
        .rfind(|folder| path.starts_with(folder) && path != *folder)?;
    Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?))
}

/// Commands write the private folders, so the way to a grant below one gets a read-only mount of
/// its own.
fn make_parents(
    layout: &Layout,
    path: &Path,
    skeletons: &mut Vec<OwnedFd>,
) -> Result<(), SetupError> {
    let needs_skeleton = |top: &PathBuf| top != path && !linux::is_mount_root(top).unwrap_or(false);
    if let Some(top) = top_of_private(layout, path).filter(needs_skeleton) {
        make_mount_point(&top, FileType::Directory)?;
        skeletons.push(new_skeleton(&top)?);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))
        .during(format_args!("making room for {}", path.display()))
}

fn make_room(
    layout: &Layout,
    target: &Path,
    kind: FileType,
    skeletons: &mut Vec<OwnedFd>,
) -> Result<(), SetupError> {
    if target
        .parent()
        .is_some_and(|parent| layout.is_granted(parent))
        || layout.is_in_home(target)
    {
        return Ok(());
    }
    make_parents(layout, target, skeletons)?;
    make_mount_point(target, kind)
}

/// `kind` is that of what will be mounted there.
fn make_mount_point(path: &Path, kind: FileType) -> Result<(), SetupError> {
    let create = || match kind.is_dir() {
        true => fs::create_dir(path),
        false => Ok(rustix::fs::mknodat(
            CWD,
            path,
            FileType::RegularFile,
            rustix::fs::Mode::RUSR,
            0,
        )?),
    };
    let will_do = |there: &fs::Metadata| {
        if kind.is_dir() {
            there.is_dir()
        } else {
            there.is_file()
        }
    };
    let made = create().or_else(|error| match path.symlink_metadata() {
        Ok(there) if will_do(&there) => Ok(()),
        Ok(_) => fs::remove_file(path).and_then(|()| create()),
        Err(_) => Err(error),
    });
    made.during(format_args!("making room for {}", path.display()))
}

/// Makes a file and a folder that give a permission error, and a file for each stand-in, which is
/// named by its position.
fn make_covers<'a>(folder: &Path, stand_ins: impl Iterator<Item = &'a StandIn>) -> io::Result<()> {
    let create = |name: &str, mode| {
        let file = fs::File::create_new(folder.join(name))?;
        file.set_permissions(fs::Permissions::from_mode(mode))
            .map(|()| file)
    };
    fs::DirBuilder::new()
        .mode(0o000)
        .create(folder.join(CLOSED_FOLDER))?;
    // Some archivers never open an empty file, and would not see the error.
    create(CLOSED_FILE, 0o000)?.set_len(1)?;
    for (position, stand_in) in stand_ins.enumerate() {
        create(&position.to_string(), stand_in.mode)?.write_all(&stand_in.content)?;
    }
    Ok(())
}

/// Whether this is a mask, and not the owner's file.
pub fn is_cover(file: &fs::File) -> bool {
    rustix::fs::fstatfs(file)
        .is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC && system.f_files == SKELETON_FILES)
}

/// Masks more files in a running cell's mount namespace, which the calling process joins for good.
pub fn cover_in(
    namespace: &OwnedFd,
    masks: &[(PathBuf, Option<StandIn>)],
) -> Result<(), SetupError> {
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
        .during("joining a cell's mounts")?;
    let backstage = Path::new(LATE_BACKSTAGE);
    // The covers of an earlier time do not need it, and there may have been none.
    let _ = rustix::mount::unmount(backstage, UnmountFlags::DETACH);
    let covers = new_skeleton(backstage)?;
    let stand_ins = masks.iter().filter_map(|(_, stand_in)| stand_in.as_ref());
    make_covers(backstage, stand_ins).during("making the covers for hidden files")?;
    set_attributes(&covers, READ_ONLY, MountDepth::OneMount)?;
    let mut positions = 0..;
    for (path, stand_in) in masks {
        match cover(
            path,
            backstage,
            stand_in.as_ref().and_then(|_| positions.next()),
        ) {
            // The file has gone again, and the next one there will be covered in its turn.
            Ok(()) | Err(SetupError::Stale) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A server that runs as root sees into other users' folders, and a cell does not. Such a folder
/// is hidden whole in place of the masks inside it, since its owner may open it up later.
fn hide_closed_folders(layout: &mut Layout) {
    let is_closed = |path: &Path| open_exactly(path).is_err_and(|error| is_access_denied(&error));
    let in_reach = |mask: &PathBuf| {
        mask.ancestors()
            .find(|above| !is_closed(above))
            .map(Path::to_owned)
    };
    let closed: BTreeSet<_> = layout
        .masks()
        .filter(|mask| is_closed(mask))
        .filter_map(in_reach)
        .collect();
    for folder in closed {
        layout.remove_tree(&folder);
        layout.hidden.push(folder);
    }
}

fn mask(layout: &Layout) -> Result<(), SetupError> {
    if layout.supervision.is_none() {
        for grant in layout
            .grants
            .iter()
            .filter(|grant| grant.access == Access::Write)
        {
            pin_folders(layout, &grant.path)?;
        }
    }
    for path in layout.read_only_masks() {
        let target = open_exactly(path)?;
        attach_to(&copy_tree(&target, READ_ONLY)?, &target, path)?;
    }
    let positions: BTreeMap<_, _> = layout.stand_ins.keys().zip(0..).collect();
    let mut hidden = layout.hidden.iter();
    hidden.try_for_each(|path| cover(path, BACKSTAGE.as_ref(), positions.get(path).copied()))
}

/// Puts one of the covers in `backstage` over `path`. A copy of a mount is read-only if the mount
/// is, so call this once that has been made so.
fn cover(path: &Path, backstage: &Path, stand_in: Option<usize>) -> Result<(), SetupError> {
    let target = open_exactly(path)?;
    let name = match stand_in {
        _ if file_type(&target)?.is_dir() => CLOSED_FOLDER.into(),
        Some(position) => position.to_string(),
        None => CLOSED_FILE.into(),
    };
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy =
        rustix::mount::open_tree(CWD, backstage.join(name), flags).during("copying a cover")?;
    attach_to(&copy, &target, path)
}

/// Keeps the folders above each mask from being renamed, which would carry a file away from its
/// pattern.
///
/// A folder cannot be renamed while it is a mount point anywhere in the namespace. Mounting on it
/// in a second view leaves the first view in one piece, so that files still move between folders
/// without EXDEV.
fn pin_folders(layout: &Layout, root: &Path) -> Result<(), SetupError> {
    let masks = layout
        .masks()
        .filter_map(|mask| mask.strip_prefix(root).ok());
    let folders: BTreeSet<_> = masks
        .flat_map(|mask| mask.ancestors().skip(1))
        .filter(|f| f.parent().is_some())
        .collect();
    if folders.is_empty() {
        return Ok(());
    }
    attach(
        &copy_tree(&open_exactly(root)?, READ_ONLY)?,
        SECOND_VIEW.as_ref(),
    )?;
    // Deepest first, since each mount covers what is below it.
    folders.iter().rev().try_for_each(|folder| {
        cover(
            &Path::new(SECOND_VIEW).join(folder),
            BACKSTAGE.as_ref(),
            None,
        )
    })
}
