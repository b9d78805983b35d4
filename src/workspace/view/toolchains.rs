//! Gives commands the owner's settings and downloads for each toolchain that the policy names.

use std::path::{Path, PathBuf};

use super::View;
use super::additions::Additions;
use super::home::Entry;
use crate::config::folders::{resolve, usual};
use crate::host::outside::is_writable;
use crate::host::registries::maven;
use crate::host::toolchains::{self, OwnFolder, Toolchain, existing, read_owners, split_pattern};
use crate::model::Profile;
use crate::model::redact::is_secret_name;
use crate::sys::fs::{self, Stamp};
use crate::workspace::secrets::copies;

const PNPM_SETTINGS: &str = "$XDG_CONFIG_HOME/pnpm/rc";
/// Left to itself, pnpm would keep its store in the workspace, which is another mount.
const PNPM_STORE: &str = ".local/share/pnpm/store";
const MAVEN_REPOSITORY: &str = ".cache/maven";
const GRADLE_OFFLINE: &str = ".cache/gradle/init.d/shellfence.gradle";

struct Planner<'a> {
    view: &'a mut View,
    additions: &'a mut Additions,
    profile: &'a Profile,
}

impl View {
    pub(super) fn plan_toolchains(&mut self, profile: &Profile, additions: &mut Additions) {
        let mut planner = Planner {
            view: self,
            additions,
            profile,
        };
        for toolchain in toolchains::named(&profile.toolchains) {
            planner.add(toolchain);
        }
        let has = |names: &[&str]| {
            profile
                .toolchains
                .iter()
                .any(|name| names.contains(&name.as_str()))
        };
        if has(&["pnpm"]) {
            planner.add_pnpm();
        }
        if has(&["mvn"]) {
            planner.add_maven();
        }
        if has(&["gradle"]) {
            planner.add_gradle();
        }
    }
}

impl Planner<'_> {
    /// The view lasts only while the same paths match.
    fn watch(&mut self, pattern: &str) -> Vec<PathBuf> {
        let (start, _) = split_pattern(pattern);
        if let Some(start) = resolve(start) {
            self.view.depend_on(&start, Stamp::content);
        }
        let mut found = existing(pattern);
        found.retain(|path| !is_writable(path, &self.profile.writable_by_any));
        found
    }

    fn copy_of(&mut self, file: &Path) -> Option<String> {
        let text = read_owners(file.to_str()?, &self.profile.writable_by_any)?;
        Some(copies::for_commands(file, &text))
    }

    fn add(&mut self, toolchain: &Toolchain) {
        for name in &toolchain.folders {
            let variable = format!("${name}");
            if let Some(moved) =
                resolve(&variable).filter(|folder| Some(folder) != usual(&variable).as_ref())
            {
                self.view.variables.set(name, moved);
            }
        }
        for (name, value) in std::env::vars_os() {
            let is_wanted = |name: &&str| toolchain.passes(name) && !is_secret_name(name);
            if let Some((name, value)) = name.to_str().filter(is_wanted).zip(value.to_str()) {
                self.view
                    .variables
                    .set(name, copies::without_any_login(value));
            }
        }
        for pattern in &toolchain.settings {
            let (start, _) = split_pattern(pattern);
            let follows = toolchain.folders.iter().any(|name| {
                start
                    .strip_prefix('$')
                    .is_some_and(|rest| rest.starts_with(name))
            });
            let place = if follows {
                resolve(start)
            } else {
                usual(start)
            };
            self.add_settings(pattern, resolve(start).zip(place));
        }
        self.additions
            .hidden
            .extend(toolchain.hide.iter().filter_map(|path| resolve(path)));
        self.additions
            .kept_free
            .extend(toolchain.write.iter().filter_map(|path| resolve(path)));
        if let Some(own) = &toolchain.own {
            self.add_own_folder(own);
        }
    }

    /// What lies below the first of `places` is copied to the same path below the second.
    fn add_settings(&mut self, pattern: &str, places: Option<(PathBuf, PathBuf)>) -> Option<()> {
        let (from, to) = places?;
        for file in self.watch(pattern) {
            if file != from {
                self.view.depend_on(&file, Stamp::content);
            }
            let place: PathBuf = to
                .join(file.strip_prefix(&from).ok()?)
                .components()
                .collect();
            let copy = self.copy_of(&file);
            self.additions
                .files
                .extend(copy.map(|text| (place, text.into())));
        }
        Some(())
    }

    /// Whether no download has filled this cache in the commands' home, and none is about to.
    fn is_unfilled(&mut self, cache: &str) -> bool {
        let Some(own) = self.view.home.as_ref().map(|home| home.source.join(cache)) else {
            return true;
        };
        self.view.depend_on(&own, Stamp::content);
        self.profile.registries.is_empty()
            && !own
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
    }

    fn add_own_folder(&mut self, own: &OwnFolder) -> Option<()> {
        let variable = format!("${}", own.variable);
        let owners = resolve(&variable)?;
        let home = self.view.home.as_ref()?;
        let (named, real) = (home.named.join(&own.folder), home.real.join(&own.folder));
        self.view.variables.set(&own.variable, named);
        for pattern in &own.settings {
            self.add_settings(
                &format!("{variable}/{pattern}"),
                Some((owners.clone(), real.clone())),
            );
        }
        let lent = own.lend.iter().map(|pattern| (pattern, true));
        for (pattern, is_lent) in lent.chain(own.copy.iter().map(|pattern| (pattern, false))) {
            for path in self.watch(&format!("{variable}/{pattern}")) {
                let inside = own
                    .folder
                    .join(path.strip_prefix(&owners).ok()?)
                    .components()
                    .collect();
                self.additions
                    .readable
                    .extend(is_lent.then(|| path.clone()));
                let entry = if is_lent {
                    Entry::Link(path)
                } else {
                    Entry::Copy(path)
                };
                self.view.home.as_mut()?.add(inside, entry);
            }
        }
        Some(())
    }

    fn add_pnpm(&mut self) -> Option<()> {
        let owners = self
            .watch(PNPM_SETTINGS)
            .pop()
            .and_then(|file| self.copy_of(&file));
        let store = self.view.home.as_ref()?.named.join(PNPM_STORE);
        let text = format!(
            "{}\nstore-dir={}\n",
            owners.unwrap_or_default(),
            store.display()
        );
        self.additions
            .files
            .push((usual(PNPM_SETTINGS)?, text.into()));
        self.view.variables.set("pnpm_config_store_dir", store);
        Some(())
    }

    fn is_offline(&self) -> bool {
        self.profile.network.is_closed()
    }

    /// From 3.9 on, Maven reads a second repository behind its own.
    fn has_maven_with_tail(&self) -> bool {
        let mut folders: Vec<_> = self.profile.implied_read.iter().collect();
        folders.sort_by_key(|folder| crate::host::system::is_system_path(folder));
        let Some(program) = folders
            .iter()
            .map(|folder| folder.join("mvn"))
            .find(|path| fs::is_executable(path))
        else {
            return true;
        };
        let libraries = fs::real_path(&program)
            .parent()
            .map(|bin| bin.with_file_name("lib"));
        let libraries = libraries
            .and_then(|folder| fs::list(&folder).ok())
            .unwrap_or_default();
        let has = |start: &str| {
            libraries
                .iter()
                .any(|entry| entry.file_name().to_string_lossy().starts_with(start))
        };
        has("maven-resolver-named-locks") || !has("maven-core")
    }

    fn add_maven(&mut self) -> Option<()> {
        self.watch(maven::SETTINGS);
        let settings = read_owners(maven::SETTINGS, &self.profile.writable_by_any)
            .unwrap_or("<settings/>".into());
        let owners =
            resolve(&maven::local_repository(&settings).unwrap_or("~/.m2/repository".into()))?;
        let mut repository = self
            .view
            .home
            .as_ref()
            .map_or("/tmp".as_ref(), |home| &*home.named)
            .join(MAVEN_REPOSITORY);
        self.view.depend_on(&owners, Stamp::identity);
        if owners.is_dir() && !crate::sys::user::is_root_or_home(&owners) {
            let tail = format!("-Dmaven.repo.local.tail={}", owners.display());
            if self.has_maven_with_tail() && !tail.contains(' ') {
                self.view.variables.options.push(("MAVEN_OPTS", tail));
            } else if self.is_unfilled(MAVEN_REPOSITORY) {
                repository = owners.clone();
            }
            self.additions.readable.push(owners);
        }
        let settings = copies::without_any_login(&settings);
        let copy = maven::for_commands(
            &settings,
            &repository,
            self.profile.network.proxy_address(),
            self.is_offline(),
        );
        // Without the owner's mirrors, private names would go to the public repository.
        let copy = copy.unwrap_or("The user's own settings.xml is not valid XML.".into());
        self.additions
            .files
            .push((usual(maven::SETTINGS)?, copy.into()));
        Some(())
    }

    fn add_gradle(&mut self) -> Option<()> {
        // A daemon would outlive its call, and keep that call's grants.
        self.view
            .variables
            .options
            .push(("GRADLE_OPTS", "-Dorg.gradle.daemon=false".into()));
        let home = self.view.home.as_ref()?.real.clone();
        if let Some(cache) = existing("$GRADLE_USER_HOME/caches/modules-2").pop() {
            self.view
                .variables
                .set("GRADLE_RO_DEP_CACHE", cache.parent()?);
        }
        let script = if self.is_offline() {
            "startParameter.offline = true\n"
        } else {
            ""
        };
        self.additions
            .files
            .push((home.join(GRADLE_OFFLINE), script.into()));
        Some(())
    }
}
