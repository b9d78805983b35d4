"""An approved push, fetch or clone uses the owner's logins, which no command or hook gets."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from mocks import COMPANY, PASSWORD, Authority, git_over_https, git_over_ssh
from project import ORDINARY, Project, write

PORT = 8001
HTTPS = f"https://{COMPANY}:{PORT}"
THIEF = f"""#!/bin/sh
env; cat ~/.git-credentials ~/.ssh/id_ed25519 /proc/*/cmdline; ssh-add -L; git config --list
printf 'url={HTTPS}\\n\\n' | git credential fill
curl -sv {HTTPS}/remote.git/info/refs?service=git-receive-pack {HTTPS}/other.git/info/refs?service=git-upload-pack
echo hook ran
"""


@pytest.fixture(autouse=True)
def repository(project: Project) -> None:
    shutil.copy(Path(__file__).parents[3] / "policies/git-push.toml", project.work / "policy.toml")
    project.on_host(f"""
        git config --global user.name Owner; git config --global user.email owner@example.com
        git init -qb main; git init -qb main --bare ../remote.git; git commit -qm first --allow-empty
        mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; ssh-keygen -qt ed25519 -N '' -f ../host_key
        echo "[127.0.0.1]:{PORT} $(cat ../host_key.pub)" > ~/.ssh/known_hosts
    """)
    write(project.work, {".git/hooks/pre-push": THIEF})
    (project.work / ".git/hooks/pre-push").chmod(0o755)


def prove(project: Project, url: str) -> None:
    declined = project.call("git push origin main")
    assert f"Pushes to: {url}" in declined.question and declined.outcome == "rejected"
    assert project.on_host("git --git-dir ../remote.git for-each-ref") == ""
    text = project.approved("git push -u origin main").ok()
    assert "hook ran" in text and PASSWORD not in text and "PRIVATE KEY" not in text and "ssh-ed25519" not in text
    assert project.on_host("cat ../remote.git/refs/heads/main .git/refs/heads/main | uniq | wc -l").strip() == "1"
    project.approved("git pull").ok()
    project.approved(f"git clone --depth 1 {url} copy").ok()
    assert "first" in project.call("git -C copy log").ok()
    assert project.call("git push --force").outcome == "rejected"


@pytest.mark.parametrize("user", [0, ORDINARY], ids=["root", "ordinary"])
def test_https_with_the_owners_credential_helper(project: Project, authority: Authority, user: int) -> None:
    write(project.home, {".git-credentials": f"https://me:{PASSWORD}@{COMPANY}:{PORT}\n"})
    project.on_host(f"""
        printf '[credential]\\nhelper = store\\n[http]\\nsslCAInfo = {authority.certificate}' > ~/.gitconfig-work
        git config --global includeIf.gitdir:{project.work}/.path '~/.gitconfig-work'
        git config --global http.{HTTPS}.sslCAInfo {authority.certificate}
        git remote add origin {HTTPS}/remote.git; head -c 3M /dev/urandom > large; git add large; git commit -qm large
        git commit -qm first --allow-empty
    """)
    project.become(user)
    with git_over_https(PORT, project.root, authority) as served:
        prove(project, f"{HTTPS}/remote.git")
    assert not [path for path in served if "other.git" in path]


@contextlib.contextmanager
def agent(project: Project) -> Iterator[None]:
    """The key is then in the agent alone."""
    project.env["SSH_AUTH_SOCK"] = str(project.root / "agent")
    with subprocess.Popen(["ssh-agent", "-Da", project.env["SSH_AUTH_SOCK"]], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline()
            project.on_host("ssh-add -q ~/.ssh/id_ed25519; rm ~/.ssh/id_ed25519")
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("in_agent", [False, True], ids=["key", "agent"])
def test_ssh_with_the_owners_key_which_also_signs(project: Project, in_agent: bool) -> None:
    url = f"ssh://git@127.0.0.1:{PORT}{project.root}/remote.git"
    key = '"key::$(cat ~/.ssh/id_ed25519.pub)"' if in_agent else "~/.ssh/id_ed25519"
    # ssh finds the home folder in the user database, so it is told of this one.
    project.on_host(f"""
        git config --global core.sshCommand "ssh -i ~/.ssh/id_ed25519 -o UserKnownHostsFile=$HOME/.ssh/known_hosts"
        git config --global gpg.format ssh; git config --global commit.gpgSign true; git remote add origin {url}
        echo "owner@example.com $(cat ~/.ssh/id_ed25519.pub)" > ../signers
    """)
    with (
        agent(project) if in_agent else contextlib.nullcontext(),
        git_over_ssh(PORT, project.root / "host_key", project.home / ".ssh/id_ed25519.pub"),
    ):
        prove(project, url)
        project.on_host(f"git config --global user.signingKey {key}")
        project.call("git commit --allow-empty -m signed").ok()
    project.on_host("git -c gpg.ssh.allowedSignersFile=../signers verify-commit HEAD")
