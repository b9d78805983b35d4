//! Gives git in a cell the owner's settings, and has it ignore what it must leave alone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::{View, ViewInputs};
use crate::git::effective::{Effective, Entry};
use crate::git::owners_config::{OwnersConfig, Wanted};
use crate::git::settings::{self, Setting};
use crate::git::{self, Repository};
use crate::host::Host;
use crate::model::paths::is_under_any;
use crate::model::{GitSettings, Level, Profile, Remote, Transport};
use crate::policy::Facts;
use crate::sys::fs::{self, Stamp};
use crate::sys::user;
use crate::workspace::ViewError;

/// The first argument of the server's binary when git runs it in place of ssh or a signer.
pub const BROKER_ARGUMENT: &str = "--broker-client";
/// It is no valid link, or git would take that worktree's files for deleted.
const WORKTREE_STUB: &str = "This worktree is outside the sandbox.\n";
const MAX_REPOSITORIES: usize = 64;
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// What a command's variables must say, so that git finds the settings.
#[derive(Debug, Default)]
pub struct GitVariables {
    pub global_config: PathBuf,
    /// The same text stands at its usual name below this home folder.
    pub home: Option<PathBuf>,
    /// These beat a repository's own.
    pub overrides: Vec<(OsString, OsString)>,
    /// For the end of PATH.
    pub path: Vec<PathBuf>,
}

/// The server's binary, by a path that a cell can be given.
fn own_binary() -> Option<PathBuf> {
    let path = std::env::current_exe().ok()?;
    // After an upgrade in place, the new one stands there.
    Some(path.to_str()?.trim_end_matches(" (deleted)").into())
}

/// The settings between the view's grants, which they add to, and its masks, which they depend on.
pub(super) struct GitPlan {
    config: OwnersConfig,
    pub readable: Vec<PathBuf>,
    path: Vec<PathBuf>,
    /// The program that asks the server for a connection or a signature, if git may need either.
    broker: Option<PathBuf>,
    /// Files that git looks for outside the grants, with what it is to find there.
    elsewhere: Vec<(PathBuf, Vec<u8>)>,
}

/// Whether only the owner can have written what a repository's config says.
fn is_owners(config: &Path, inputs: &ViewInputs) -> bool {
    let is_protected = inputs
        .scan
        .is_some_and(|scan| scan.patterns.protects(config, false, true));
    inputs.is_supervised && is_protected
}

impl View {
    pub(super) fn plan_git(
        &mut self,
        profile: &Profile,
        inputs: &ViewInputs,
    ) -> Result<Option<GitPlan>, ViewError> {
        if profile.git_settings == GitSettings::None {
            return Ok(None);
        }
        let wanted = Wanted {
            with_identity: profile.git_settings == GitSettings::All,
            granted: &profile.read,
        };
        let mut plan = GitPlan {
            config: OwnersConfig::read(inputs.folder_for_copies(), wanted)?,
            broker: None,
            readable: Vec::new(),
            path: Vec::new(),
            elsewhere: Vec::new(),
        };
        let spec = &inputs.masks.scan;
        let dot_git = spec.workspace.join(".git");
        let is_own = |repository: &Repository| {
            repository.common_dir == dot_git
                || Some(&repository.common_dir) == spec.outside_git_dir.as_ref()
        };
        if let Some(repository) = Repository::at(&dot_git)?.filter(is_own) {
            let config = repository.common_dir.join("config");
            if is_owners(&config, inputs) {
                plan.elsewhere = plan.config.add_repository(&config)?;
                plan.readable = repository.alternates()?;
                let hooks = repository.common_dir.join("hooks");
                if is_owners(&hooks, inputs) {
                    plan.config.add_hooks(&hooks);
                }
            }
            // Git would prune a worktree that it cannot see.
            plan.config
                .sources
                .push(repository.common_dir.join("worktrees"));
            let links = repository.linked_worktrees()?.into_iter();
            plan.elsewhere
                .extend(links.map(|link| (link, WORKTREE_STUB.into())));
        }
        for source in &plan.config.sources {
            self.depend_on(source, Stamp::content);
        }
        plan.config.may_sign &= wanted.with_identity;
        if inputs.is_supervised
            && (plan.config.may_sign || profile.remotes.iter().any(Remote::is_brokered))
        {
            plan.broker = own_binary();
            plan.readable.extend(plan.broker.clone());
        }
        plan.readable.append(&mut plan.config.files);
        for program in plan
            .config
            .programs
            .iter()
            .collect::<indexmap::IndexSet<_>>()
        {
            // A command could have a script of its own name any interpreter.
            let is_writable = |path: &Path| {
                fs::trace(path)
                    .places()
                    .any(|place| is_under_any(place, &profile.writable_by_any))
            };
            if let Some((_, installation)) = Host
                .locate_tool(program)
                .filter(|(path, _)| !is_writable(path))
            {
                plan.readable.extend(installation.read);
                plan.path.extend(installation.path);
            }
        }
        Ok(Some(plan))
    }

    pub(super) fn add_git_settings(
        &mut self,
        plan: GitPlan,
        profile: &Profile,
        inputs: &ViewInputs,
    ) {
        let GitPlan {
            mut config,
            path,
            broker,
            mut elsewhere,
            ..
        } = plan;
        let has_repository = inputs.masks.scan.workspace.join(".git").exists();
        let mut overrides = self.ignore_masks(&mut config, profile, inputs);
        for name in &config.broken_filters {
            let key = [b"filter.", &name[..], b".required"].concat();
            overrides.push((OsString::from_vec(key), "true".into()));
        }
        if let Some(broker) = broker {
            overrides.extend(self.lead_to_broker(&broker, &mut config, profile));
        }
        let of_proxies = config
            .settings
            .iter()
            .filter(|setting| setting.is("http", "proxy"));
        for (setting, ours) in of_proxies.zip(profile.network.proxy_address().iter().cycle()) {
            let place = setting
                .subsection
                .as_ref()
                .map(|url| format!("{}.", String::from_utf8_lossy(url)));
            overrides.push((
                format!("http.{}proxy", place.unwrap_or_default()).into(),
                format!("http://{ours}").into(),
            ));
        }
        if config.settings.is_empty() && overrides.is_empty() && !has_repository {
            return;
        }
        // What git leaves running is ended with its call, and would leave its lock behind.
        let in_foreground =
            ["gc", "maintenance"].map(|section| Setting::new(section, "autodetach", "false"));
        let text = settings::write(&[&config.settings[..], &in_foreground].concat());
        let global_config = config.add_copy(text.clone());
        let has_mounts = inputs.level == Level::Namespaces;
        let layout = &self.layout;
        let is_free = |path: &Path| {
            let is_shared = self.is_shared_place(path);
            let is_linked = layout.links.iter().any(|(link, _)| path.starts_with(link));
            has_mounts
                && !is_shared
                && !is_linked
                && !layout.is_granted(path)
                && !layout.holds_grant(path)
        };
        let home = user::home().filter(|home| is_free(&home.join(".gitconfig")));
        elsewhere.extend(
            home.iter()
                .map(|home| (home.join(".gitconfig"), text.clone())),
        );
        elsewhere.retain(|(path, _)| is_free(path));
        self.layout
            .files
            .extend(config.copies.into_iter().chain(elsewhere));
        self.git_variables = Some(GitVariables {
            global_config,
            home,
            overrides,
            path,
        });
    }

    /// Has git call the server wherever it would need one of the owner's keys.
    fn lead_to_broker(
        &mut self,
        broker: &Path,
        config: &mut OwnersConfig,
        profile: &Profile,
    ) -> Vec<(OsString, OsString)> {
        let broker = broker.to_string_lossy();
        let line =
            |purpose| shlex::try_join([&*broker, BROKER_ARGUMENT, purpose]).unwrap_or_default();
        let mut overrides = Vec::new();
        if config.may_sign {
            for format in ["openpgp", "x509", "ssh"] {
                let script =
                    config.add_copy(format!("#!/bin/sh\nexec {} \"$@\"\n", line(format)).into());
                overrides.push((format!("gpg.{format}.program").into(), script.into()));
            }
            overrides.push((
                "gpg.ssh.defaultKeyCommand".into(),
                "echo key::default".into(),
            ));
        }
        for remote in profile.remotes.iter().filter(|remote| remote.is_brokered()) {
            self.variables.set("GIT_SSH_COMMAND", line("transport"));
            let Transport::Local {
                git_dir,
                written,
                name,
            } = &remote.transport
            else {
                continue;
            };
            let git_dir = git_dir.to_string_lossy();
            overrides.push(match name.as_ref().filter(|_| !remote.is_for_push) {
                // A rewritten address would stand in the message of a merge.
                Some(name) => {
                    let service =
                        shlex::try_join(["git-upload-pack", &git_dir]).unwrap_or_default();
                    let request =
                        shlex::try_join([Remote::LOCAL_HOST, &service]).unwrap_or_default();
                    (
                        format!("remote.{name}.uploadpack").into(),
                        format!("{} {request}", line("local")).into(),
                    )
                }
                None => (
                    format!("url.{}:{git_dir}.insteadOf", Remote::LOCAL_HOST).into(),
                    written.into(),
                ),
            });
        }
        overrides
    }

    /// Git cannot remove these, and would add a stand-in in place of a secret. Returns the settings
    /// that give each repository an ignore file of the owner's lines and theirs.
    fn ignore_masks(
        &mut self,
        config: &mut OwnersConfig,
        profile: &Profile,
        inputs: &ViewInputs,
    ) -> Vec<(OsString, OsString)> {
        let workspace = &inputs.masks.scan.workspace;
        let is_in_tree = |path: &&PathBuf| {
            let inside = path.strip_prefix(workspace);
            inside.is_ok_and(|inside| !inside.iter().any(|part| part == ".git"))
        };
        let mut by_tree = BTreeMap::new();
        for path in self.layout.masks().filter(is_in_tree) {
            if let Some((tree, repository)) = Repository::around(workspace, path) {
                let (_, lines) = by_tree
                    .entry(tree.to_owned())
                    .or_insert((repository, Vec::new()));
                let is_searched =
                    path.is_dir() && !path.is_symlink() && !self.layout.is_hidden(path);
                lines.extend(ignoring_lines(
                    path.strip_prefix(tree).unwrap_or(path),
                    is_searched,
                ));
            }
        }
        let mut overrides = Vec::new();
        for (tree, (repository, lines)) in by_tree.into_iter().take(MAX_REPOSITORIES) {
            if config.settings.iter().any(Setting::depends_on_branch) {
                self.depend_on(&repository.git_dir.join("HEAD"), Stamp::content);
            }
            let Some(owners) = self.owners_ignore_lines(&tree, &repository, profile, inputs) else {
                continue;
            };
            let file = config.add_copy([owners, b"\n".into(), lines].concat());
            let setting = Setting::new("core", "excludesfile", file.into_os_string().into_vec());
            let key = [
                b"includeIf.gitdir:",
                &escaped(&repository.git_dir)[..],
                b".path",
            ]
            .concat();
            overrides.push((
                OsString::from_vec(key),
                config.add_copy(settings::write(&[setting])).into(),
            ));
        }
        overrides
    }

    /// `None` if a command may have chosen the file, which could then be a secret.
    fn owners_ignore_lines(
        &mut self,
        tree: &Path,
        repository: &Repository,
        profile: &Profile,
        inputs: &ViewInputs,
    ) -> Option<Vec<u8>> {
        let file = match Effective::in_repository(Some(repository)).last("core.excludesfile") {
            None => git::in_config_home("ignore"),
            Some(Entry {
                setting,
                file: source,
                ..
            }) => {
                let is_trusted =
                    !self.layout.is_writable(&fs::real_path(source)) || is_owners(source, inputs);
                is_trusted.then(|| git::as_path(tree, setting.value.clone()))?
            }
        };
        self.depend_on(&file, Stamp::content);
        let trace = fs::trace(&file);
        if trace
            .link_places()
            .any(|link| is_under_any(link, &profile.writable_by_any))
            && !self.layout.is_readable(&trace.real)
        {
            return None;
        }
        if !trace.real.is_file() {
            return Some(Vec::new());
        }
        let opened = std::fs::File::open(fs::path_of_descriptor(
            &fs::open_without_links(&trace.real).ok()?,
        ));
        fs::read_whole(&opened.ok()?, MAX_IGNORE_BYTES).ok()
    }
}

fn escaped(path: &Path) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', *byte],
        b'\n' | b'\r' => vec![b'?'],
        _ => vec![*byte],
    };
    path.as_os_str()
        .as_bytes()
        .iter()
        .flat_map(escape)
        .collect()
}

/// Git refuses to add even a tracked file inside an ignored folder, so only the files are ignored.
fn ignoring_lines(path: &Path, is_searched: bool) -> Vec<u8> {
    let path = escaped(path);
    match is_searched {
        true => [b"/", &path[..], b"/**\n!/", &path, b"/**/\n"].concat(),
        false => [b"/", &path[..], b"\n"].concat(),
    }
}
