//! Signs a commit or a tag with the key that the owner's git would use.

use std::io;

use super::{Broker, BrokerError, BrokerReply, exit_code};
use crate::git::effective::Effective;
use crate::host::outside;
use crate::model::text::{clip, sha256};
use crate::model::{CredentialSource, GitSettings};
use crate::sys::{fs, user};

/// What git asks for where the owner has a command that names the key.
const DEFAULT_KEY: &str = "default";

/// What kind of object it is. Anything else could pass for a release or a message of the owner's.
fn kind_of(payload: &[u8]) -> Option<&'static str> {
    let head = String::from_utf8_lossy(payload.get(..128).unwrap_or(payload));
    let (first, rest) = head.split_once('\n')?;
    let is_hash = |text: &str| {
        [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    match first.split_once(' ')? {
        ("tree", hash)
            if is_hash(hash) && (rest.starts_with("parent ") || rest.starts_with("author ")) =>
        {
            Some("commit")
        }
        ("object", hash) if is_hash(hash) && rest.starts_with("type ") => Some("tag"),
        ("certificate", "version 0.1") => Some("push certificate"),
        _ => None,
    }
}

/// Without a key in its settings, git names one by its user. A command can choose the committer, and
/// so any key of the owner's, which leaves only their global address to go by.
fn is_owners_name(key: &str, config: &Effective) -> bool {
    let address = config
        .global("committer.email")
        .or(config.global("user.email"));
    address.is_some_and(|address| key.ends_with(&format!(" <{address}>")))
}

impl Broker {
    pub(super) async fn sign(
        &self,
        config: &Effective,
        format: &str,
        key: &str,
        payload: &[u8],
    ) -> Result<BrokerReply, BrokerError> {
        let kind = kind_of(payload).filter(|_| self.profile.git_settings == GitSettings::All);
        let kind = kind.ok_or(BrokerError::NotForSigning)?;
        let program = match format {
            "ssh" => config
                .global("gpg.ssh.program")
                .unwrap_or("ssh-keygen".into()),
            "x509" => config.global("gpg.x509.program").unwrap_or("gpgsm".into()),
            _ => config
                .global("gpg.openpgp.program")
                .or(config.global("gpg.program"))
                .unwrap_or("gpg".into()),
        };
        let own = config.text("user.signingkey");
        let key = key.trim();
        let is_own = match own.as_deref() {
            // Git has put its own idea of the home folder in place of the tilde.
            Some(own) => {
                own.trim_start_matches("key::") == key
                    || own
                        .strip_prefix('~')
                        .is_some_and(|rest| key.ends_with(rest))
            }
            None if format == "ssh" => key == DEFAULT_KEY,
            None => is_owners_name(key, config),
        };
        if !is_own {
            return Err(BrokerError::OtherKey(clip(key, 200).into()));
        }
        let command = outside::command(&[program], &self.profile.writable_by_any)?;
        self.note_use(
            "signing key",
            &format!("sign {kind}"),
            &format!("sha256:{}", sha256(payload)),
        );
        match format {
            "ssh" => sign_with_ssh(command, &self.ssh_key(config, own).await?, payload).await,
            _ => sign_with_gpg(command, own.as_deref().unwrap_or(key), payload).await,
        }
    }

    async fn ssh_key(
        &self,
        config: &Effective,
        own: Option<String>,
    ) -> Result<String, BrokerError> {
        if let Some(own) = own {
            return Ok(own);
        }
        let argv = config
            .global("gpg.ssh.defaultkeycommand")
            .and_then(|line| shlex::split(&line));
        let argv = argv
            .filter(|argv| !argv.is_empty())
            .ok_or(io::Error::other("user.signingKey is not set"))?;
        let keys = outside::value_of(
            &CredentialSource::Command(argv),
            &self.profile.writable_by_any,
        )
        .await?;
        Ok(keys.0.lines().next().unwrap_or_default().into())
    }
}

async fn sign_with_gpg(
    mut command: tokio::process::Command,
    key: &str,
    payload: &[u8],
) -> Result<BrokerReply, BrokerError> {
    command.args(["--status-fd=2", "-bsau", key]);
    let ran = outside::output(command, payload).await?;
    Ok(BrokerReply {
        exit_code: exit_code(ran.status),
        stdout: ran.stdout,
        stderr: ran.stderr,
    })
}

/// It goes through files, as git does, since the signers of password managers take nothing else.
async fn sign_with_ssh(
    mut command: tokio::process::Command,
    key: &str,
    payload: &[u8],
) -> Result<BrokerReply, BrokerError> {
    let state = user::state_dir().ok_or(io::Error::other("the server has no state folder"))?;
    fs::create_private_dir(&state)?;
    let folder = tempfile::tempdir_in(state)?;
    let [object, public_key] = ["object", "key"].map(|name| folder.path().join(name));
    std::fs::write(&object, payload)?;
    command.args(["-Y", "sign", "-n", "git", "-f"]);
    match key
        .strip_prefix("key::")
        .or(key.starts_with("ssh-").then_some(key))
    {
        Some(spelled_out) => {
            std::fs::write(&public_key, spelled_out)?;
            command.arg(public_key).arg("-U")
        }
        None => command.arg(user::absolute("/".as_ref(), key.as_ref())),
    };
    command.arg(&object);
    let ran = outside::output(command, b"").await?;
    Ok(BrokerReply {
        exit_code: exit_code(ran.status),
        stdout: std::fs::read(object.with_extension("sig")).unwrap_or_default(),
        stderr: ran.stderr,
    })
}
