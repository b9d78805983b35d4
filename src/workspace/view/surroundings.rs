//! What programs expect of a Linux machine, and a cell would otherwise lack.

use std::path::Path;

use super::additions::Additions;
use super::{View, ViewInputs};
use crate::host::{certificates, toolchains};
use crate::model::{Level, Profile};
use crate::sys::fs::{self, Stamp};
use crate::sys::user;

const USERS: &str = "/etc/passwd";
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d/*.conf";
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

impl View {
    pub(super) fn plan_surroundings(
        &mut self,
        profile: &Profile,
        inputs: &ViewInputs,
        additions: &mut Additions,
    ) {
        if profile.home.is_some() {
            self.plan_user(profile, inputs, additions);
        }
        if profile.network.is_closed() {
            return;
        }
        self.plan_certificates(profile, inputs, additions);
        if let Some(proxy) = profile.network.proxy_address() {
            // The JVM ignores the usual variables.
            let options = ["http", "https"].map(|scheme| {
                format!(
                    "-D{scheme}.proxyHost={} -D{scheme}.proxyPort={}",
                    proxy.ip(),
                    proxy.port()
                )
            });
            self.variables
                .options
                .push((JAVA_OPTIONS, options.join(" ")));
        }
        // In a user namespace root's files seem to be nobody's, and ssh refuses those.
        if inputs.level == Level::Namespaces && !user::is_root() {
            let includes = toolchains::existing(SSH_INCLUDES).into_iter();
            let texts =
                includes.filter_map(|file| Some((fs::real_path(&file), std::fs::read(file).ok()?)));
            additions.covers.extend(texts);
        }
    }

    /// A user from a directory service has no line in the file, and that service is out of reach.
    fn plan_user(&mut self, profile: &Profile, inputs: &ViewInputs, additions: &mut Additions) {
        let Some(home) = self
            .home
            .as_ref()
            .map(|home| home.named.clone())
            .or_else(user::home)
        else {
            return;
        };
        let (id, group) = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        let users = std::fs::read_to_string(USERS).unwrap_or_default();
        let own = users
            .lines()
            .find(|line| line.split(':').nth(2) == Some(&id.to_string()));
        if own.is_none() && inputs.level == Level::Namespaces && Path::new(USERS).exists() {
            let name = std::env::var("USER").unwrap_or(format!("user{id}"));
            let line = format!("{name}:x:{id}:{group}::{}:/bin/sh\n", home.display());
            additions
                .covers
                .push((fs::real_path(USERS.as_ref()), (users + &line).into()));
        } else if own.and_then(|line| line.split(':').nth(5)) != home.to_str()
            && profile.toolchains.iter().any(|name| name == "java")
        {
            // The JVM goes by that file, and not by HOME.
            self.variables
                .options
                .push((JAVA_OPTIONS, format!("-Duser.home=\"{}\"", home.display())));
        }
    }

    /// One bundle for every client: the system's authorities, the owner's, and the proxy's own.
    fn plan_certificates(
        &mut self,
        profile: &Profile,
        inputs: &ViewInputs,
        additions: &mut Additions,
    ) {
        if inputs.authority.is_none()
            && profile.network.certificates.is_empty()
            && !certificates::are_named()
        {
            return;
        }
        let sources = certificates::sources(&profile.network.certificates);
        sources
            .iter()
            .for_each(|source| self.depend_on(&fs::real_path(source), Stamp::content));
        let mut all = certificates::load(&sources);
        all.extend(inputs.authority.map(|der| der.to_vec().into()));
        let text = certificates::as_pem(&all);
        let bundle = self.add_copy(inputs, text.clone());
        for name in certificates::VARIABLES {
            self.variables.set(name, &bundle);
        }
        if inputs.authority.is_some() {
            let store = self.add_copy(inputs, certificates::as_java_store(&all));
            let options = format!(
                "-Djavax.net.ssl.trustStore={} -Djavax.net.ssl.trustStoreType=JKS",
                store.display()
            );
            self.variables.options.push((JAVA_OPTIONS, options));
            // GnuTLS reads no variable.
            additions
                .covers
                .extend(certificates::system_bundle().map(|file| (fs::real_path(&file), text)));
        }
        self.variables.bundled = sources;
    }

    /// The other names by which the owner knows a granted folder: through a home that is a link,
    /// from the folder that the server started in, or by a link at the top of their home.
    pub(super) fn add_other_names(&mut self, profile: &Profile) {
        let started_in = std::env::var_os("PWD")
            .map(Into::into)
            .filter(|path: &std::path::PathBuf| path.is_absolute());
        let mut names = Vec::from_iter(user::home().into_iter().chain(started_in));
        if let Some(home) = user::home().filter(|_| profile.home.is_some()) {
            let entries = fs::list(&home).unwrap_or_default().into_iter();
            let links =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            names.extend(
                links
                    .map(|link| link.path())
                    .filter(|link| !crate::host::system::is_dot_file(link)),
            );
        }
        let layout = &mut self.layout;
        for trace in names.iter().map(|name| fs::trace(name)) {
            let is_home = layout
                .home
                .as_ref()
                .is_some_and(|home| home.target == trace.real);
            if is_home || layout.is_granted(&trace.real) || layout.holds_grant(&trace.real) {
                let links: Vec<_> = trace
                    .links
                    .into_iter()
                    .filter(|(place, _)| !layout.is_granted(place))
                    .collect();
                layout.links.extend(links);
            }
        }
        layout.links.sort();
        layout.links.dedup();
    }
}
