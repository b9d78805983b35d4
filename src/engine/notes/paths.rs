//! Notes on a file that a command could not read or write.

use std::path::{Path, PathBuf};

use super::{or_request, shown};
use crate::engine::symptoms::FileSymptom;
use crate::model::Level;
use crate::model::paths::is_among_dot_files;
use crate::model::text::quote;
use crate::sandbox::{FenceInfo, NAMESPACE_ADVICE};
use crate::workspace::Access;

/// The devices that programs look for, and that a cell has only if they are granted.
const HARDWARE: [&str; 8] = [
    "/dev/kvm",
    "/dev/fuse",
    "/dev/dri",
    "/dev/nvidia",
    "/dev/snd",
    "/dev/net",
    "/dev/ttyUSB",
    "/dev/ttyACM",
];

/// One of `paths` is probably the one that the symptom is about.
pub fn on_paths(
    fence: &FenceInfo,
    paths: &[PathBuf],
    symptom: FileSymptom,
    directory: &Path,
) -> Option<String> {
    if fence.level() == Level::Off {
        return None;
    }
    if symptom != FileSymptom::Missing
        && let Some(note) = paths.iter().find_map(|path| on_mask(fence, path, symptom))
    {
        return Some(note);
    }
    if let Some(note) = paths
        .iter()
        .find_map(|path| on_outside(fence, path, symptom))
    {
        return Some(note);
    }
    let is_blocked_write = symptom == FileSymptom::ReadOnly
        || (symptom == FileSymptom::Denied && fence.level().is_landlock_only());
    if is_blocked_write {
        on_blocked_write(fence, paths, directory)
    } else {
        None
    }
}

fn on_mask(fence: &FenceInfo, path: &Path, symptom: FileSymptom) -> Option<String> {
    let layout = fence.layout();
    let workspace = &fence.profile.workspace;
    let shown = |path: &Path| shown(fence, path);
    if let Some(mask) = layout.hidden.iter().find(|mask| path.starts_with(mask)) {
        let fix = match mask.starts_with(workspace) {
            true => "See `sandbox.hide`, where \"!name\" takes back a built-in",
            false => "`sandbox.read` can name it, unless `sandbox.hide` does",
        };
        return Some(format!("{} is hidden by the sandbox. {fix}.", shown(mask)));
    }
    if fence.is_supervised() {
        // It has said what it refused.
        return None;
    }
    let is_lock_of = |mask: &Path| {
        path.with_extension("") == mask && path.extension().is_some_and(|end| end == "lock")
    };
    if let Some(mask) = layout
        .protected
        .iter()
        .find(|mask| path.starts_with(mask) || is_lock_of(mask))
    {
        let is_git = mask.iter().any(|part| part == ".git");
        let why = if is_git {
            ", since git's config and hooks can run programs outside the sandbox"
        } else {
            ""
        };
        return Some(format!(
            "{} is protected{why}. See `sandbox.protect`, where \"!name\" takes back a built-in.",
            shown(mask)
        ));
    }
    let grant = layout.grant_of(path)?;
    if !symptom.is_of_write() || grant.access != Access::Write || grant.path == path {
        return None;
    }
    let held = layout.masks().find(|mask| mask.starts_with(path))?;
    Some(format!(
        "{} cannot be moved or removed while it holds {} (`sandbox.hide`, `sandbox.protect`).",
        shown(path),
        shown(held)
    ))
}

fn on_outside(fence: &FenceInfo, path: &Path, symptom: FileSymptom) -> Option<String> {
    let layout = fence.layout();
    let has_namespaces = fence.level() == Level::Namespaces;
    let is_device = HARDWARE
        .iter()
        .any(|start| path.to_string_lossy().starts_with(start));
    let is_cells_own =
        (path.starts_with("/dev") && !is_device) || (has_namespaces && path.starts_with("/proc"));
    let is_reachable = layout.is_granted(path)
        || layout.holds_grant(path)
        || layout.links.iter().any(|(link, _)| path.starts_with(link))
        || (is_cells_own && !symptom.is_of_write());
    if is_reachable {
        return None;
    }
    let keys = if symptom.is_of_write() || is_device {
        "`sandbox.write`"
    } else {
        "`sandbox.read` or `sandbox.write`"
    };
    let note = match has_namespaces && path.starts_with("/tmp") {
        true => format!(
            "Commands have a /tmp of their own. If {} is in the host's, {keys} grants it.",
            quote(path)
        ),
        false => format!(
            "{} is outside the sandbox's grants; {keys} grants it.",
            quote(path)
        ),
    };
    if is_among_dot_files(path, crate::sys::user::is_root_or_home) {
        return Some(note);
    }
    let access = if symptom.is_of_write() {
        "write"
    } else {
        "read"
    };
    let note = note + &or_request(fence, [format!("{access}:{}", path.display())]);
    Some(
        match fence.profile.takes_requests && !symptom.is_of_write() {
            true => note + " To write there, put \"write:\" in place of \"read:\".",
            false => note,
        },
    )
}

fn on_blocked_write(fence: &FenceInfo, paths: &[PathBuf], directory: &Path) -> Option<String> {
    let is_read_grant = |path: &&PathBuf| {
        fence
            .layout()
            .grant_of(path)
            .is_some_and(|grant| grant.access == Access::Read)
    };
    if let Some(path) = paths
        .iter()
        .filter(|path| !path.starts_with(directory))
        .find(is_read_grant)
    {
        return Some(format!(
            "{} is read-only in the sandbox; `sandbox.write` grants more.{}",
            quote(path),
            or_request(fence, [format!("write:{}", path.display())])
        ));
    }
    if !fence.profile.workspace_writable {
        return Some(
            "The workspace is read-only for this command: `sandbox.read_only` is set, or the \
             workspace defaulted to / or a home folder (MCP_SHELL_WORKSPACE names one)."
                .into(),
        );
    }
    match fence.level() {
        Level::Landlock if fence.is_supervised() => None,
        Level::Landlock => Some(format!(
            "With neither user namespaces nor a supervisor, no file can be made or removed in a \
             folder that holds a hidden or protected one, such as the top of the workspace or \
             .git. {NAMESPACE_ADVICE}; `sandbox.mode = \"outer\"` drops those masks."
        )),
        Level::Namespaces => Some(
            "Commands can write only the workspace and their private folders, and not the copies of the user's settings; `sandbox.write` grants more.".into(),
        ),
        Level::Outer | Level::Off => None,
    }
}
