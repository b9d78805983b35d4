//! The settings in a git config file, and which of them could make git run a program.

use std::path::Path;

use gix_config::File;
use gix_config::file::Metadata;

use super::ReadError;
use crate::model::redact::{has_redactions, holds_a_token, is_secret_name, without_logins};

pub(super) const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// No setting that leads git to another file can be spelled without one of these.
const POINTING_WORDS: [&str; 4] = ["hookspath", "include", "worktree", "objectformat"];

/// Sections, each with its names that lead to no program. `*` is every name.
const INERT: [(&str, &str); 13] = [
    ("log am apply checkout grep stash worktree", "*"),
    (
        "core",
        "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode \
         symlinks worktree sparsecheckout sparsecheckoutcone autocrlf safecrlf eol quotepath \
         untrackedcache longpaths whitespace sharedrepository compression",
    ),
    (
        "extensions",
        "objectformat refstorage worktreeconfig relativeworktrees",
    ),
    (
        "remote",
        "url pushurl fetch push tagopt mirror prune promisor partialclonefilter pushdefault \
         gh-resolved",
    ),
    ("submodule", "url active branch ignore recurse"),
    (
        "receive",
        "denycurrentbranch denynonfastforwards denydeletes",
    ),
    ("protocol pack", "version threads compression"),
    ("pull merge", "rebase ff autostash conflictstyle"),
    ("diff", "algorithm renames colormoved context"),
    ("commit tag", "gpgsign verbose sort"),
    ("lfs", "repositoryformatversion access locksverify"),
    ("gc maintenance init", "auto strategy defaultbranch"),
    (
        "advice branch color feature fetch index push rebase rerere status user",
        "*",
    ),
];

const SECRET_NAMES: [&str; 2] = ["smtppass", "extraheader"];
/// In these sections, a name such as `key` or `signature` means no secret.
const NAMED_BY_THE_OWNER: [&str; 5] = ["alias", "format", "pretty", "trailer", "gpg"];

fn has_secret_argument(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_else(|| vec![command.into()]);
    words.len() > 1 && (words[0].ends_with("sshpass") || has_redactions(&words))
        || (command.starts_with("--") && has_redactions(&words))
}

/// The section and the name are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    pub value: Vec<u8>,
}

impl Setting {
    pub fn new(section: &str, name: &str, value: impl Into<Vec<u8>>) -> Self {
        Self {
            section: section.into(),
            subsection: None,
            name: name.into(),
            value: value.into(),
        }
    }

    pub fn depends_on_branch(&self) -> bool {
        self.subsection
            .as_ref()
            .is_some_and(|condition| condition.starts_with(b"onbranch:"))
    }

    pub fn is_include(&self) -> bool {
        self.is("include", "path") || self.is("includeif", "path")
    }

    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    pub fn is_inert(&self) -> bool {
        let lists = |list: &str, word: &str| {
            list.split_whitespace()
                .any(|listed| listed == word || listed == "*")
        };
        INERT
            .iter()
            .any(|(sections, names)| lists(sections, &self.section) && lists(names, &self.name))
            && !self.value.starts_with(b"ext::")
            // The server signs with the key that this names.
            && !self.is("user", "signingkey")
    }

    /// `None` if the whole setting is a credential.
    pub fn without_credential(&self) -> Option<Self> {
        let without_login = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => without_logins(text).into_owned().into_bytes(),
            Err(_) => bytes.into(),
        };
        // In a name, such as `url.*.insteadOf`, even a short login is likely to be a token.
        let without_user = |subsection: &[u8]| {
            let text = String::from_utf8_lossy(subsection);
            let (scheme, rest) = text
                .split_once("://")
                .filter(|(scheme, _)| scheme.starts_with("http"))?;
            let (login, host) = rest.split_once('@')?;
            (!login.contains('/')).then(|| format!("{scheme}://{host}").into_bytes())
        };
        let cleaned = Self {
            subsection: (self.subsection.as_deref())
                .map(|name| without_user(name).unwrap_or_else(|| without_login(name))),
            value: without_login(&self.value),
            ..self.clone()
        };
        let value = String::from_utf8_lossy(&cleaned.value);
        let is_named_secret = (is_secret_name(&self.name) || SECRET_NAMES.contains(&&*self.name))
            && !NAMED_BY_THE_OWNER.contains(&&*self.section)
            && !["true", "false"].contains(&&*value);
        let is_proxy_login = self.name == "proxy" && value.contains('@');
        // The signing key's setting holds only a name or a public key.
        let is_free_text = self.section == "branch" || self.is("user", "signingkey");
        let is_secret = is_named_secret
            || is_proxy_login
            || (!is_free_text && (holds_a_token(&value) || has_secret_argument(&value)));
        (!is_secret).then_some(cleaned)
    }
}

fn quoted(bytes: &[u8]) -> Vec<u8> {
    let escaped = bytes.iter().flat_map(|byte| match byte {
        b'"' | b'\\' => vec![b'\\', *byte],
        b'\n' => b"\\n".into(),
        _ => vec![*byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

/// The text of a config that has these settings, in this order.
pub fn write(settings: &[Setting]) -> Vec<u8> {
    let mut text = Vec::new();
    for group in
        settings.chunk_by(|a, b| (&a.section, &a.subsection) == (&b.section, &b.subsection))
    {
        text.extend(format!("[{}", group[0].section).bytes());
        if let Some(subsection) = &group[0].subsection {
            text.push(b' ');
            text.extend(quoted(subsection));
        }
        text.extend(b"]\n");
        for setting in group {
            text.extend(format!("\t{} = ", setting.name).bytes());
            text.extend(quoted(&setting.value));
            text.push(b'\n');
        }
    }
    text
}

/// The text of a config without its credentials. `None` if it has none.
pub fn without_credentials(content: &[u8]) -> Option<Vec<u8>> {
    let all = parse(content)?;
    let kept: Vec<_> = all.iter().filter_map(Setting::without_credential).collect();
    (kept != all).then(|| write(&kept))
}

/// `None` if there is no such file, or if it is no config and plainly points to no other file.
pub fn read(config: &Path) -> Result<Option<Vec<Setting>>, ReadError> {
    let Some(content) = super::reading::read(config, MAX_CONFIG_BYTES)? else {
        return Ok(None);
    };
    if let Some(settings) = parse(&content) {
        return Ok(Some(settings));
    }
    // Git may take what this parser does not.
    let text = String::from_utf8_lossy(&content).to_lowercase();
    match POINTING_WORDS.iter().any(|word| text.contains(word)) {
        true => Err(ReadError::Invalid(config.into())),
        false => Ok(None),
    }
}

/// Whether the file is a config, and `holds` is true of all its settings.
pub fn all(config: &Path, holds: impl Fn(&Setting) -> bool) -> bool {
    matches!(read(config), Ok(Some(settings)) if settings.iter().all(holds))
}

pub fn parse(content: &[u8]) -> Option<Vec<Setting>> {
    let file = File::from_bytes_no_includes(content, Metadata::api(), Default::default()).ok()?;
    Some(
        file.sections()
            .flat_map(|section| of_section(&section))
            .collect(),
    )
}

pub(super) fn of_section(section: &gix_config::file::SectionRef) -> Vec<Setting> {
    let mut all = Vec::new();
    let header = section.header();
    let body = section.body();
    for name in body.value_names().collect::<indexmap::IndexSet<_>>() {
        let is_bare = body.value_implicit(&name).flatten().is_none();
        let values = if is_bare {
            vec!["true".into()]
        } else {
            body.values(&name)
        };
        let hidden_by_bare = body
            .values(&name)
            .into_iter()
            .filter(|value| is_bare && !value.is_empty());
        all.extend(hidden_by_bare.chain(values).map(|value| Setting {
            section: header.name().to_string().to_lowercase(),
            subsection: header.subsection_name().map(|name| name.to_vec()),
            name: name.to_lowercase(),
            value: value.into(),
        }));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_settings_that_only_sound_secret_stay() {
        let secret = "[user]\ntoken = hunter2\n[url \"https://hunter2@a.example/\"]\ninsteadOf = a:\n\
                      [http]\nproxy = me:hunter2@proxy:8080\n[credential]\nhelper = /bin/echo password=hunter2\n\
                      [alias]\na = !curl -u me:hunter2 a.example\n[core]\nsshCommand = sshpass -p hunter2 ssh\n\
                      [lfs \"a\"]\nargs = --password=hunter2\n";
        let shown = String::from_utf8(without_credentials(secret.as_bytes()).unwrap()).unwrap();
        assert_eq!(
            shown,
            "[url \"https://a.example/\"]\n\tinsteadof = \"a:\"\n"
        );
        let harmless = "[trailer \"s\"]\nkey = Signed-off-by\n[user]\nsigningKey = ABCD\n[log]\nshowSignature = true\n\
                        [remote \"o\"]\nurl = https://me@a.example/token-service\n[alias]\nl = log --author me\n\
                        [branch \"fix-auth\"]\nmerge = refs/heads/fix-auth\n";
        assert_eq!(without_credentials(harmless.as_bytes()), None);
    }
}
