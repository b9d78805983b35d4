//! Runs the owner's own programs outside the sandbox, for their credentials.
//!
//! Each starts in `/`, so it finds no settings of the workspace's, and none is a file that a command
//! could have written.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Host;
use crate::config::{TOKEN_VARIABLE, read_text};
use crate::git::effective::Effective;
use crate::model::paths::is_under_any;
use crate::model::text::{cause, quote};
use crate::model::{CredentialSource, Secret};
use crate::policy::Facts;
use crate::sys::{fs, process};

/// Long enough for a person to unlock a key.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// A shorter value would be masked all over ordinary answers.
const MIN_VALUE_BYTES: usize = 6;
/// These would lead git to the workspace.
const GIT_PLACES: [&str; 5] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
];

/// No message quotes what a program printed, which may be the secret.
#[derive(Debug, thiserror::Error)]
pub enum OutsideError {
    #[error("the server has no variable {0}; set it where the client starts the server")]
    NoVariable(String),
    #[error("its file cannot be read: {0}")]
    NoFile(String),
    #[error("its value is empty, or under {MIN_VALUE_BYTES} bytes")]
    TooShort,
    #[error("{} is not on the server's PATH", quote(.0))]
    NoProgram(String),
    #[error("{} is in a folder that commands can write, so it is not run outside the sandbox", quote(.0))]
    Writable(PathBuf),
    #[error("{} cannot be run: {}", quote(.0), cause(.1))]
    CannotRun(String, io::Error),
    #[error("{} failed ({}); run it in a terminal to see why", quote(.0), .1)]
    Failed(String, std::process::ExitStatus),
}

pub fn is_writable(path: &Path, writable: &[PathBuf]) -> bool {
    let trace = fs::trace(path);
    trace
        .places()
        .any(|place| is_under_any(place, writable) || super::homes::is_for_commands(place))
}

/// For a line of the owner's that a shell will run: fails if it names a file that commands can write.
pub fn check_line(line: &str, writable: &[PathBuf]) -> Result<(), OutsideError> {
    let line = line.replace("${HOME}", "~").replace("$HOME", "~");
    let pieces = line.split(|each: char| each.is_whitespace() || "\"';&|<>()=!".contains(each));
    let words = shlex::split(&line).unwrap_or_default();
    let paths = pieces.chain(words.iter().map(|word| word.trim_start_matches('!')));
    let paths = paths.filter_map(|word| word.find(['/', '~']).map(|start| &word[start..]));
    let mut files = paths.map(|path| crate::sys::user::absolute("/".as_ref(), path.as_ref()));
    files
        .find(|file| is_writable(file, writable))
        .map_or(Ok(()), |file| Err(OutsideError::Writable(file)))
}

/// It has pipes for its three streams, no terminal, and is killed when its handle is dropped.
pub fn command(argv: &[String], writable: &[PathBuf]) -> Result<Command, OutsideError> {
    let mut folders = super::programs::server_path();
    folders.retain(|folder| !is_writable(folder, writable));
    let program = match argv[0].contains('/') {
        true => Some(crate::sys::user::absolute("/".as_ref(), argv[0].as_ref())),
        false => Host.find_program(&argv[0], &folders),
    };
    let program = program.ok_or_else(|| OutsideError::NoProgram(argv[0].clone()))?;
    let files = argv[1..]
        .iter()
        .map(Path::new)
        .filter(|word| word.is_absolute());
    if let Some(file) = files
        .chain([&*program])
        .find(|file| is_writable(file, writable))
    {
        return Err(OutsideError::Writable(file.into()));
    }
    let mut prompters = ["GIT_ASKPASS", "SSH_ASKPASS"]
        .into_iter()
        .flat_map(std::env::var);
    prompters.try_for_each(|line| check_line(&line, writable))?;
    let mut command = Command::from(process::detached(&program));
    command.args(&argv[1..]).current_dir("/").kill_on_drop(true);
    command.env("PATH", std::env::join_paths(folders).unwrap_or_default());
    for name in GIT_PLACES.into_iter().chain([TOKEN_VARIABLE, "PWD"]) {
        command.env_remove(name);
    }
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(command)
}

pub async fn output(mut command: Command, input: &[u8]) -> Result<Output, OutsideError> {
    let name = command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned();
    let run = async {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        // A program that does not read its input says so by its status.
        let feed = async { stdin?.write_all(input).await.ok() };
        tokio::join!(feed, child.wait_with_output()).1
    };
    let ended = tokio::time::timeout(TIME_LIMIT, run).await;
    ended
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|error| OutsideError::CannotRun(name, error))
}

pub async fn value_of(
    source: &CredentialSource,
    writable: &[PathBuf],
) -> Result<Secret, OutsideError> {
    let text = match source {
        CredentialSource::Env(name) => {
            std::env::var(name).map_err(|_| OutsideError::NoVariable(name.clone()))?
        }
        CredentialSource::File(file) => {
            if let Some(link) = fs::trace(file).link_leaving(writable) {
                return Err(OutsideError::NoFile(format!(
                    "a command could have made the link {}",
                    quote(link)
                )));
            }
            read_text(file).map_err(|error| OutsideError::NoFile(error.to_string()))?
        }
        CredentialSource::Command(argv) => {
            let ran = output(command(argv, writable)?, b"").await?;
            if !ran.status.success() {
                return Err(OutsideError::Failed(argv[0].clone(), ran.status));
            }
            String::from_utf8_lossy(&ran.stdout).into()
        }
    };
    let value = Some(text.trim()).filter(|value| value.len() >= MIN_VALUE_BYTES);
    Ok(Secret(value.ok_or(OutsideError::TooShort)?.into()))
}

/// The `Authorization` header that the owner's credential helpers give for `url`, if any.
pub async fn git_login(
    url: &Secret,
    dot_git: &Path,
    writable: &[PathBuf],
) -> Result<Option<Secret>, OutsideError> {
    let mut git = command(&["git", "credential", "fill"].map(String::from), writable)?;
    // Outside the repository, git cannot tell which of the owner's conditional includes hold.
    let mut settings = vec![("credential.helper".to_owned(), String::new())];
    let config = Effective::of(dot_git);
    settings.extend(config.owners_section("credential"));
    let helpers = settings
        .iter()
        .filter(|(key, _)| key.ends_with(".helper"))
        .map(|(_, line)| line.clone());
    let mut lines = helpers.chain(config.global("core.askpass"));
    lines.try_for_each(|line| check_line(&line, writable))?;
    for (index, (key, value)) in settings.iter().enumerate() {
        git.env(format!("GIT_CONFIG_KEY_{index}"), key);
        git.env(format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    git.env("GIT_CONFIG_COUNT", settings.len().to_string());
    git.env("GIT_TERMINAL_PROMPT", "0");
    let answer = output(git, format!("url={}\n\n", url.0).as_bytes()).await?;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name));
    Ok(field("password=")
        .map(|password| Secret::basic(field("username=").unwrap_or_default(), password)))
}
