//! Recognises, in what programs print, the errors that a fence can cause.

const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    NoMemory,
    NoProcess,
    NoSpace,
    CrossDevice,
    BadSystemCall,
    NoRepository,
    NoIdentity,
    CannotSign,
    NoLogin,
    OwnSandbox,
    NoRoot,
    NoDaemon,
    FilterFailed,
    File(FileSymptom),
    /// A build wants a package that has not been downloaded.
    Uncached,
    Offline,
    SocketDenied,
    ConnectionRefused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSymptom {
    ReadOnly,
    /// What a mask gives to a rename or a removal.
    Busy,
    Denied,
    Missing,
}

/// In lower case. Where a line shows several symptoms, the first to be listed is tried first.
const PHRASES: [(Symptom, &[&str]); 20] = [
    (
        Symptom::NoMemory,
        &[
            "cannot allocate",
            "out of memory",
            "memoryerror",
            "outofmemoryerror",
            "memory exhausted",
            "memory allocation",
            "allocation failed",
        ],
    ),
    (
        Symptom::NoProcess,
        &[
            "temporarily unavailable",
            "cannot fork",
            "can't fork",
            "can't start new thread",
        ],
    ),
    (Symptom::NoSpace, &["no space left"]),
    (Symptom::BadSystemCall, &["bad system call", "sigsys"]),
    (Symptom::NoRepository, &["not a git repository (or any"]),
    (Symptom::NoIdentity, &["identity unknown"]),
    (
        Symptom::CannotSign,
        &[
            "failed to sign",
            "unable to sign",
            "cannot run gpg",
            "load public key",
            "signingkey",
            "failed to write commit object",
        ],
    ),
    (
        Symptom::NoLogin,
        &[
            "could not read username",
            "could not read password",
            "permission denied (publickey",
            "host key verification failed",
        ],
    ),
    (
        Symptom::OwnSandbox,
        &[
            "no usable sandbox",
            "suid sandbox",
            "failed to move to new namespace",
        ],
    ),
    (
        Symptom::NoRoot,
        &[
            "\"no new privileges\" flag",
            "must be owned by uid 0",
            "sudo: effective uid",
        ],
    ),
    (
        Symptom::NoDaemon,
        &[
            "connect to the docker daemon",
            "connect to the docker api",
            "failed to connect to bus",
        ],
    ),
    (Symptom::FilterFailed, &["clean filter", "smudge filter"]),
    (
        Symptom::File(FileSymptom::ReadOnly),
        &["read-only file system", "erofs"],
    ),
    (
        Symptom::File(FileSymptom::Busy),
        &["resource busy", "ebusy"],
    ),
    (Symptom::CrossDevice, &["cross-device link"]),
    (
        Symptom::File(FileSymptom::Denied),
        &[
            "permission denied",
            "operation not permitted",
            "replaced while being copied",
            "eacces",
            "eperm",
        ],
    ),
    (
        Symptom::File(FileSymptom::Missing),
        &["no such file", "enoent", "not found"],
    ),
    (
        Symptom::Uncached,
        &[
            "enotcached",
            "without `--offline`",
            "goproxy=off",
            "err_pnpm_no_offline_meta",
            "err_pnpm_no_offline_tarball",
            "in offline mode",
            "for offline mode",
            "network was disabled",
            "blocked because of your configuration",
        ],
    ),
    (
        Symptom::Offline,
        &[
            "network is unreachable",
            "could not resolve",
            "couldn't resolve",
            "name resolution",
            "name or service not known",
            "eai_again",
            "enotfound",
            "enetunreach",
            "getaddrinfo",
            "dial tcp",
            "dial udp",
        ],
    ),
    (
        Symptom::ConnectionRefused,
        &[
            "connection refused",
            "econnrefused",
            "failed to connect",
            "couldn't connect",
        ],
    ),
];

impl Symptom {
    pub fn of_errno(errno: i32) -> Option<Self> {
        match errno {
            libc::ENOMEM => Some(Self::NoMemory),
            libc::EAGAIN => Some(Self::NoProcess),
            libc::ENOSPC => Some(Self::NoSpace),
            libc::EROFS => Some(Self::File(FileSymptom::ReadOnly)),
            libc::EBUSY | libc::EXDEV => Some(Self::File(FileSymptom::Busy)),
            libc::EACCES | libc::EPERM => Some(Self::File(FileSymptom::Denied)),
            libc::ENOENT => Some(Self::File(FileSymptom::Missing)),
            _ => None,
        }
    }
}

impl FileSymptom {
    pub fn is_of_write(self) -> bool {
        matches!(self, Self::ReadOnly | Self::Busy)
    }
}

pub fn symptoms_in(line: &str) -> impl Iterator<Item = Symptom> {
    let line = line.to_lowercase();
    let is_shown = |phrases: &[&str]| phrases.iter().any(|phrase| has_phrase(&line, phrase));
    let mut symptoms: Vec<_> = PHRASES
        .iter()
        .filter(|(_, phrases)| is_shown(phrases))
        .map(|(symptom, _)| *symptom)
        .collect();
    if symptoms.contains(&Symptom::File(FileSymptom::Denied)) && line.contains("socket") {
        symptoms.push(Symptom::SocketDenied);
    }
    symptoms.into_iter()
}

/// Only as whole words: `ModuleNotFoundError` does not show ENOTFOUND.
fn has_phrase(line: &str, phrase: &str) -> bool {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    line.match_indices(phrase).any(|(start, _)| {
        let before = without_colour_code(&line[..start]);
        !before.ends_with(is_in_word) && !line[start + phrase.len()..].starts_with(is_in_word)
    })
}

/// A colour code at the end of `text` ends in a letter, but is no part of the next word.
fn without_colour_code(text: &str) -> &str {
    let stripped = text
        .strip_suffix('m')
        .map(|rest| rest.trim_end_matches(|c: char| c.is_ascii_digit() || c == ';'));
    stripped
        .filter(|rest| rest.ends_with("\u{1b}["))
        .unwrap_or(text)
}

fn leading_host(text: &str) -> Option<&str> {
    let end = text.find(|each: char| !each.is_ascii_alphanumeric() && !".-".contains(each));
    Some(text[..end.unwrap_or(text.len())].trim_end_matches('.')).filter(|host| host.contains('.'))
}

pub fn host_of_url(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("://")?;
    let authority = rest.split(['/', ' ']).next()?;
    leading_host(authority.rsplit('@').next()?)
}

/// The name that a program says it could not look up.
pub fn unresolved_host(output: &str) -> Option<&str> {
    let after = |phrase: &&str| {
        leading_host(
            output
                .rsplit_once(*phrase)?
                .1
                .trim_start_matches([' ', '\'', '‘']),
        )
    };
    let phrases = [
        "resolve host:",
        "resolve hostname",
        "host address",
        "ENOTFOUND",
        "EAI_AGAIN",
        "lookup",
        "(host=",
    ];
    phrases.iter().find_map(after)
}

/// The parts of a line that may be paths. A name with spaces shows whole between quotes, and
/// others stand between spaces.
pub fn path_candidates(line: &str) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| "'\"`‘’:,()[]".contains(character);
    let quoted = line
        .split(is_separator)
        .map(str::trim)
        .filter(|part| part.starts_with(['/', '.']));
    let words =
        line.split(move |character: char| is_separator(character) || character.is_whitespace());
    quoted
        .chain(words)
        .filter(|word| !word.is_empty())
        .take(MAX_CANDIDATES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errors_name_counts_only_as_a_word_of_its_own() {
        let first = |line| symptoms_in(line).next();
        assert_eq!(
            first("Error: ENOTFOUND example.com"),
            Some(Symptom::Offline)
        );
        assert_eq!(
            first("\u{1b}[1;31mENOTFOUND\u{1b}[0m"),
            Some(Symptom::Offline)
        );
        for line in [
            "ModuleNotFoundError: No module named 'a'",
            "FilePermissionError",
            "in zerofs_init",
        ] {
            assert_eq!(first(line), None, "{line}");
        }
    }

    #[test]
    fn a_quoted_path_with_spaces_is_found_whole() {
        let mut candidates = path_candidates("cat: '/my files/a': Permission denied");
        assert_eq!(candidates.next(), Some("/my files/a"));
    }
}
