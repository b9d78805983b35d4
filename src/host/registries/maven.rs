//! Maven's `settings.xml`: its repositories, and a copy of it for commands.

use std::net::SocketAddr;
use std::path::Path;

use roxmltree::{Document, Node};
use url::Url;

use super::{Finder, urls_in, variable};
use crate::host::toolchains::{self, expand_variables};
use crate::model::Secret;
use crate::model::redact::is_secret_name;

pub const SETTINGS: &str = "~/.m2/settings.xml";
/// A command's own repository is in its home folder, and its proxy is ours.
const LEFT_OUT: [&str; 4] = ["servers", "proxies", "localRepository", "offline"];

fn child<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children()
        .find(|child| child.has_tag_name(name))?
        .text()
        .map(str::trim)
}

fn expanded(text: &str) -> String {
    expand_variables(text, |name| match name {
        "user.home" => variable("HOME"),
        name => variable(name.strip_prefix("env.")?),
    })
}

/// Where the owner's downloads are, if the settings move them.
pub fn local_repository(settings: &str) -> Option<String> {
    child(
        Document::parse(settings).ok()?.root_element(),
        "localRepository",
    )
    .map(expanded)
}

/// `None` if the text is no XML.
pub fn for_commands(
    settings: &str,
    repository: &Path,
    proxy: Option<SocketAddr>,
    is_offline: bool,
) -> Option<String> {
    let document = Document::parse(settings).ok()?;
    let is_left_out = |node: &Node| {
        let name = node.tag_name().name();
        node.is_comment() || LEFT_OUT.contains(&name) || is_secret_name(name)
    };
    let mut text = String::from("<settings>");
    for part in document.root_element().children() {
        let mut done = part.range().start;
        for gone in part
            .descendants()
            .filter(is_left_out)
            .map(|node| node.range())
        {
            text += settings.get(done..gone.start).unwrap_or_default();
            done = done.max(gone.end);
        }
        text += &settings[done..part.range().end];
    }
    let repository = repository
        .to_string_lossy()
        .replace('&', "&amp;")
        .replace('<', "&lt;");
    text += &format!(
        "<localRepository>{repository}</localRepository><offline>{is_offline}</offline><proxies>"
    );
    for (address, protocol) in proxy
        .iter()
        .flat_map(|address| [(address, "http"), (address, "https")])
    {
        text += &format!(
            "<proxy><id>{protocol}</id><protocol>{protocol}</protocol><host>{}</host><port>{}</port>\
             <nonProxyHosts>localhost|127.*</nonProxyHosts></proxy>",
            address.ip(),
            address.port()
        );
    }
    Some(text + "</proxies></settings>\n")
}

impl Finder<'_> {
    pub(super) fn maven(&mut self) {
        let scripts = ["init.gradle", "init.gradle.kts", "init.d/*"]
            .map(|name| format!("$GRADLE_USER_HOME/{name}"));
        for script in scripts
            .iter()
            .flat_map(|pattern| toolchains::existing(pattern))
        {
            let text = self.read(&script.to_string_lossy());
            urls_in(&text).for_each(|url| self.open_with_login(&url));
        }
        let settings = self.read(SETTINGS);
        let Ok(document) = Document::parse(&settings) else {
            return;
        };
        let named = |name: &'static str| {
            document
                .descendants()
                .filter(move |node| node.has_tag_name(name))
        };
        let field = |node, name| child(node, name).map(expanded);
        for place in named("mirror")
            .chain(named("repository"))
            .chain(named("pluginRepository"))
        {
            let Some(url) = field(place, "url").and_then(|url| Url::parse(&url).ok()) else {
                continue;
            };
            self.open_with_login(&url);
            let server = named("server").find(|server| child(*server, "id") == child(place, "id"));
            let login =
                server.and_then(|server| field(server, "username").zip(field(server, "password")));
            if let Some((user, password)) = login {
                self.add_login(&url, Secret::basic(&user, &password));
            }
        }
        let proxy = named("proxy").find(|proxy| child(*proxy, "active") != Some("false"));
        let url = proxy.and_then(|proxy| {
            let port = field(proxy, "port").unwrap_or("8080".into());
            let mut url = Url::parse(&format!("http://{}:{port}", field(proxy, "host")?)).ok()?;
            url.set_username(&field(proxy, "username").unwrap_or_default())
                .ok()?;
            url.set_password(field(proxy, "password").as_deref()).ok()?;
            Some(url)
        });
        url.iter().for_each(|url| self.use_proxy(url.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_keeps_mirrors_and_loses_every_secret() {
        let settings = "<?xml version='1.0'?><settings xmlns='urn:a'><!-- hunter2 --><servers><server>\
                        <password>hunter2</password></server></servers><mirrors><mirror><id>m</id></mirror></mirrors>\
                        <profiles><properties><gpg.passphrase>hunter2</gpg.passphrase><a>1</a></properties></profiles></settings>";
        assert_eq!(
            for_commands(settings, "/a&b".as_ref(), None, true).unwrap(),
            "<settings><mirrors><mirror><id>m</id></mirror></mirrors><profiles><properties><a>1</a></properties>\
             </profiles><localRepository>/a&amp;b</localRepository><offline>true</offline><proxies></proxies></settings>\n"
        );
    }
}
