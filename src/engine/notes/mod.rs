//! Says when the fence is the likely cause of a failure, and which key would permit the act.
//!
//! It judges paths by the layout and not by the disk, so a note cannot reveal what exists outside.

mod paths;

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use self::paths::on_paths;
use super::symptoms::{
    FileSymptom, Symptom, host_of_url, path_candidates, symptoms_in, unresolved_host,
};
use crate::model::paths::normalize;
use crate::model::plan::Plan;
use crate::model::text::{list, quote};
use crate::model::{DEFAULT_PROCESSES, GitSettings, Level};
use crate::proxy::RefusedConnection;
use crate::sandbox::{
    ExitStatus, FenceInfo, Incident, NAMESPACE_ADVICE, OsError, ProcessLimit, SupervisorError,
};
use crate::workspace::protection::{Denial, DenialReason};

const MAX_NOTES: usize = 3;
const MAX_LINES: usize = 200;
const MAX_NAMED: usize = 10;
const TAKING_BACK: &str = "where \"!name\" takes back a built-in";
const WRONG_ARCHITECTURE: &str = "A process was ended by SIGSYS. The sandbox runs only programs \
                                  for this machine's own architecture, and no 32-bit ones; build \
                                  for the native target.";

/// `output` is the end of what a command wrote.
pub fn on_failure(fence: &FenceInfo, output: &str, directory: &Path, plan: &Plan) -> Vec<String> {
    let mut notes = IndexSet::new();
    let for_symptom = |symptom, line| {
        let note = on_symptom(fence, symptom, line, directory)?;
        let can_be_requested = symptom == Symptom::Offline && fence.level() == Level::Namespaces;
        if !can_be_requested {
            return Some(note);
        }
        let words = || {
            plan.stages()
                .flat_map(|stage| stage.argv.iter().chain(&stage.script))
        };
        let host = unresolved_host(output).or_else(|| words().find_map(|word| host_of_url(word)));
        Some(note + &or_request(fence, [format!("net:{}", host.unwrap_or("HOST"))]))
    };
    for line in output.lines().rev().take(MAX_LINES) {
        notes.extend(symptoms_in(line).find_map(|symptom| for_symptom(symptom, line)));
    }
    notes.into_iter().take(MAX_NOTES).collect()
}

/// A note on a path opens with it.
pub fn have_same_path(one: &str, other: &str) -> bool {
    let path = |note| str::strip_prefix(note, '`')?.split('`').next();
    path(one).is_some() && path(one) == path(other)
}

/// The end of a note, where the person can be asked for what is missing.
fn or_request(fence: &FenceInfo, entries: impl IntoIterator<Item = String>) -> String {
    match fence.profile.takes_requests {
        true => format!(
            " To ask the user, call shell_execute with \"request\":{}.",
            serde_json::Value::from_iter(entries)
        ),
        false => String::new(),
    }
}

/// Git reports success even when it could not write its config.
pub fn on_success(fence: &FenceInfo, stderr: &str, directory: &Path, plan: &Plan) -> Vec<String> {
    let blocked = stderr
        .lines()
        .rfind(|line| line.contains("could not write config file"));
    blocked
        .map(|line| on_failure(fence, line, directory, plan))
        .unwrap_or_default()
}

/// For a command that failed.
pub fn on_exit(fence: &FenceInfo, status: ExitStatus) -> Option<String> {
    if fence.level() != Level::Off && status.as_code() == ExitStatus::Signal(libc::SIGSYS).as_code()
    {
        return Some(WRONG_ARCHITECTURE.into());
    }
    let workspace = &fence.profile.workspace;
    (!workspace.exists()).then(|| format!("The workspace {} no longer exists.", quote(workspace)))
}

/// For a file that a cell could not open or start.
pub fn on_path_error(
    fence: &FenceInfo,
    path: &Path,
    error: &OsError,
    directory: &Path,
) -> Option<String> {
    match Symptom::of_errno(error.errno()?)? {
        Symptom::File(symptom) => on_paths(fence, &[normalize(path)], symptom, directory),
        other => on_symptom(fence, other, "", directory),
    }
}

pub fn on_incident(fence: &FenceInfo, incident: &Incident) -> String {
    match incident {
        Incident::MemoryLimit => format!("A process was killed at {}.", memory_limit(fence)),
        Incident::ProcessLimit => format!("A new process was refused at {}.", process_limit(fence)),
        Incident::ConnectionsRefused(refusals) => on_refusals(fence, refusals),
        Incident::StrayedHome(names) => format!(
            "Commands have a home folder of their own, so the user does not see {}.{}",
            list(
                names
                    .iter()
                    .take(MAX_NAMED)
                    .map(|name| quote(Path::new("~").join(name)))
            ),
            if fence.profile.workspace_writable {
                " Put what is meant for the user in the workspace."
            } else {
                ""
            }
        ),
        Incident::TrimmedHome(paths) => format!(
            "The commands' home folder was over `sandbox.home`, so these were removed: {}.",
            list(
                paths
                    .iter()
                    .take(MAX_NAMED)
                    .map(|path| quote(Path::new("~").join(path)))
            )
        ),
        Incident::Leftovers => "The command left processes running, and they were ended with it. \
                                To keep a server running, start it in the foreground of a call \
                                with \"background\": true."
            .into(),
        Incident::GitExposed => "The command was stopped, since git's config or hooks changed \
                                 where it could write them."
            .into(),
        Incident::Appeared(found) => on_appearances(fence, found),
        Incident::SupervisorError(error) => on_supervisor_error(fence, error),
    }
}

fn on_refusals(fence: &FenceInfo, refusals: &[RefusedConnection]) -> String {
    let note = format!(
        "The proxy refused {}.",
        list(refusals.iter().map(ToString::to_string))
    );
    let remedies: IndexSet<_> = refusals
        .iter()
        .filter_map(RefusedConnection::remedy)
        .collect();
    if remedies.is_empty() {
        return note;
    }
    format!(
        "{note} To open that, `sandbox.network` needs {}.{}",
        list(remedies.iter().map(quote)),
        or_request(fence, remedies.iter().map(|remedy| format!("net:{remedy}")))
    )
}

fn shown(fence: &FenceInfo, path: &Path) -> String {
    quote(path.strip_prefix(&fence.profile.workspace).unwrap_or(path))
}

fn on_appearances(fence: &FenceInfo, found: &[(PathBuf, bool)]) -> String {
    let names = list(
        found
            .iter()
            .take(MAX_NAMED)
            .map(|(path, _)| shown(fence, path)),
    );
    let more = if found.len() > MAX_NAMED {
        ", and more"
    } else {
        ""
    };
    let warning = match found.iter().any(|(_, for_git)| *for_git) {
        true => {
            " Git would run what some of them say, so the user must check them before running git."
        }
        false => "",
    };
    format!(
        "Protected files appeared or changed during this call, and are read-only from now on: \
         {names}{more}.{warning}"
    )
}

pub fn on_supervisor_error(fence: &FenceInfo, error: &SupervisorError) -> String {
    let Denial { path, reason } = match error {
        SupervisorError::Denied(denial) => denial,
        SupervisorError::NotStarted { why, .. } => return why.clone(),
        SupervisorError::NotRecorded(cause) => {
            return format!(
                "A change was refused, since it could not be saved for undo in \
                 $XDG_STATE_HOME/shellfence or ~/.local/state/shellfence: {cause}. The user can \
                 make room there, name another folder, or set `undo.size = 0`."
            );
        }
    };
    let is_servers = fence.profile.protected_paths.contains(path);
    let path = shown(fence, path);
    match reason {
        DenialReason::Protected if is_servers => {
            format!(
                "{path} is protected, since the server takes its settings from it. Only the user can change it."
            )
        }
        DenialReason::Hidden => {
            format!("{path} is hidden by the sandbox. See `sandbox.hide`, {TAKING_BACK}.")
        }
        DenialReason::Secret => format!(
            "{path} holds a secret of the user's, so no command can change, move or remove it. \
             See `sandbox.hide`, {TAKING_BACK}."
        ),
        DenialReason::Protected => {
            format!("{path} is protected. See `sandbox.protect`, {TAKING_BACK}.")
        }
        DenialReason::HoldsMask => format!(
            "{path} cannot be moved while it holds a hidden or protected file (`sandbox.hide`, \
             `sandbox.protect`)."
        ),
        DenialReason::GitControl => format!(
            "This change to {path} was refused, since git's config and hooks can run programs \
             outside the sandbox. See `sandbox.protect`, {TAKING_BACK}."
        ),
        DenialReason::RebaseTodo => format!(
            "{path} can only be replaced by rename, as `sed -i` does, and with no new `exec` \
             line, since the user's git would run it. Run the command yourself between the steps."
        ),
        DenialReason::NotOwners => format!(
            "{path} is protected, so git may only put there a version from one of the user's own \
             commits. It is unchanged, and git stopped halfway; `shellfence undo` takes back the \
             rest. Leave this step to the user."
        ),
        DenialReason::Setup => format!(
            "Git would take shellfence's set-up out of {path}, and the client would get its own \
             shell back. It is unchanged, and git stopped halfway; `shellfence undo` takes back the \
             rest. Ask the user to commit the set-up, or to bring it to that branch."
        ),
        DenialReason::NotGit => format!(
            "Only git may change {path}. \"!.git\" in `sandbox.protect` lets other programs."
        ),
    }
}

fn memory_limit(fence: &FenceInfo) -> String {
    let bytes = fence.profile.resources.memory.unwrap_or_default();
    format!("`limits.memory` ({})", bytesize::ByteSize(bytes))
}

fn process_limit(fence: &FenceInfo) -> String {
    format!(
        "`limits.processes` ({})",
        fence
            .profile
            .resources
            .processes
            .unwrap_or(DEFAULT_PROCESSES)
    )
}

/// `line` is the one that shows the symptom.
fn on_symptom(fence: &FenceInfo, symptom: Symptom, line: &str, directory: &Path) -> Option<String> {
    match symptom {
        // A cgroup counts what it refuses, so there is no need to guess.
        Symptom::NoMemory => (fence.process_limit != ProcessLimit::Cgroup
            && fence.profile.resources.memory.is_some())
        .then(|| format!("The command probably reached {}.", memory_limit(fence))),
        Symptom::NoProcess => match fence.process_limit {
            ProcessLimit::OfSandbox => Some(format!(
                "The command probably reached {}.",
                process_limit(fence)
            )),
            ProcessLimit::OfUser => Some(format!(
                "The command probably reached {}, which counts this user's other processes too on \
                 this host.",
                process_limit(fence)
            )),
            ProcessLimit::Cgroup | ProcessLimit::None => None,
        },
        _ if fence.level() == Level::Off => None,
        Symptom::NoSpace => (fence.level() == Level::Namespaces).then(|| {
            "The private /tmp holds 2 GiB. For more, set TMPDIR to a folder in `sandbox.write`."
                .into()
        }),
        Symptom::CrossDevice if fence.is_supervised() => Some(
            "No hard link or rename can lead into or out of the workspace, and no hard link into a folder \
             that tools fill. Copy the file."
                .into(),
        ),
        // Without a supervisor, the mount of a mask gives this error.
        Symptom::CrossDevice => on_symptom(fence, Symptom::File(FileSymptom::Busy), line, directory),
        Symptom::BadSystemCall => Some(WRONG_ARCHITECTURE.into()),
        Symptom::NoIdentity => (fence.profile.git_settings != GitSettings::All).then(|| {
            "Git gets the user's name and address only with `env.git_identity = true`, which the \
             `git` preset sets."
                .into()
        }),
        Symptom::CannotSign => Some(
            "The user's git settings ask for a signature. The server makes one only with a supervisor \
             and `env.git_identity`, and with a key that needs no prompt in a terminal. Leave this step \
             to the user, or ask whether it may go unsigned (`--no-gpg-sign`)."
                .into(),
        ),
        Symptom::NoLogin => Some(
            match fence.profile.remotes.is_empty() {
                true => "The user's logins are used only for a git command that they approve, with its remote written out.",
                false => "The remote took none of the user's logins. The server tries their credential helper, and their \
                          ssh with no prompt, so the host must be known and the key unlocked. HTTPS logins need the \
                          sandbox's proxy, and SSH its supervisor.",
            }
            .into(),
        ),
        Symptom::OwnSandbox => Some(
            "A program cannot put up a sandbox of its own inside this one. Start Chromium with `--no-sandbox`; \
             this one still confines it."
                .into(),
        ),
        Symptom::NoRoot => Some("No command can become another user. Leave this step to the user.".into()),
        Symptom::NoDaemon => Some(
            "The host's daemons are out of reach, since most would act outside the sandbox. `sandbox.write` \
             can name a socket."
                .into(),
        ),
        Symptom::FilterFailed => Some(
            "One of the user's git filters failed. If it needs a file or a host outside the \
             sandbox, `sandbox.read` or `sandbox.network` grants that."
                .into(),
        ),
        Symptom::NoRepository => Some(
            "Git cannot look above the workspace. If the repository starts there, name it as \
             `workspace`."
                .into(),
        ),
        Symptom::File(symptom) => {
            let paths: Vec<_> = path_candidates(line)
                .map(|word| normalize(&directory.join(word)))
                .collect();
            on_paths(fence, &paths, symptom, directory)
        }
        Symptom::Uncached => Some(
            "Builds run offline. Download first, with a command such as `cargo fetch`, `npm \
             install`, `yarn install`, `npx -y PACKAGE`,  `mvn -U test`, `gradle test --refresh-dependencies` or `pre-commit install-hooks`."
                .into(),
        ),
        Symptom::Offline | Symptom::SocketDenied | Symptom::ConnectionRefused => {
            on_network(fence, symptom)
        }
    }
}

fn on_network(fence: &FenceInfo, symptom: Symptom) -> Option<String> {
    let note = match symptom {
        _ if fence.profile.has_host_network() => return None,
        _ if fence.level().is_landlock_only() => {
            return Some(format!(
                "Commands have no network here, unless `sandbox.network` is [\"host\"]. \
                 {NAMESPACE_ADVICE}."
            ));
        }
        Symptom::Offline if fence.profile.network.is_closed() => {
            "The sandbox has no network. `sandbox.network` opens hosts by name."
        }
        Symptom::Offline => {
            "The hosts in `sandbox.network` are reached only through the proxy in HTTPS_PROXY."
        }
        Symptom::ConnectionRefused => {
            "The sandbox has its own loopback. \"localhost:PORT\" in `sandbox.network` opens a \
             port of the host."
        }
        _ => return None,
    };
    Some(note.into())
}
