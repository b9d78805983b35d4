"""policies/git-push.toml, unchanged, gives its credentials to an approved push and to nothing else."""

import shutil
from pathlib import Path

import pytest
from mocks import git_over_https, git_over_ssh
from project import Project

PORT = 8001
TOKEN = "token-for-pushing"


@pytest.fixture(autouse=True)
def repository(project: Project) -> None:
    shutil.copy(Path(__file__).parents[3] / "policies/git-push.toml", project.work / "policy.toml")
    project.env["GIT_PUSH_TOKEN"] = TOKEN
    project.grant_port(PORT)
    project.on_host(f"""
        git config --global user.name Owner; git config --global user.email owner@example.com
        git init -qb main; git init -q --bare ../remote.git; git commit -qm first --allow-empty
        mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/deploy_key; ssh-keygen -qt ed25519 -N '' -f ../host_key
        echo "[git.example.com]:{PORT} $(cat ../host_key.pub)" > ~/.ssh/known_hosts
    """)


def prove_push(project: Project) -> None:
    declined = project.call("git push origin main")
    assert declined.was_asked and declined.outcome == "rejected"
    assert project.on_host("git -C ../remote.git for-each-ref") == ""
    assert TOKEN not in project.approved("git push origin main").ok()
    assert project.on_host("git -C ../remote.git rev-parse main") == project.on_host("git rev-parse main")


def test_an_approved_push_has_the_token(project: Project) -> None:
    project.on_host(f"""
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=git.example.com -keyout ../server.pem -out ca.crt
        cat ca.crt >> ../server.pem
        git config http.sslCAInfo "$PWD/ca.crt"; git remote add origin https://git.example.com:{PORT}/remote.git
    """)
    with git_over_https(PORT, project.root / "remote.git", project.root / "server.pem", TOKEN):
        # This has the network too, but not the token.
        assert "could not read Username" in project.approved("git ls-remote origin").failed()
        prove_push(project)


def test_an_approved_push_has_the_key(project: Project) -> None:
    project.on_host(f"git remote add origin ssh://git@git.example.com:{PORT}{project.root}/remote.git")
    with git_over_ssh(PORT, project.root / "host_key", project.home / ".ssh/deploy_key.pub"):
        prove_push(project)


def test_other_commands_have_neither(project: Project) -> None:
    probe = "env; cat ~/.ssh/deploy_key"
    assert "GIT_PUSH_TOKEN" in project.on_host(probe) and "PRIVATE KEY" in project.on_host(probe)
    project.on_host(f"printf '#!/bin/sh\\n{probe}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    for line in ["git commit --allow-empty -m second", "cat /proc/self/environ ~/.ssh/deploy_key | tr '\\0' '\\n'"]:
        text = project.call(line).text
        assert "PATH=" in text and "deploy_key: No such file" in text
        assert "GIT_PUSH_TOKEN" not in text and "PRIVATE KEY" not in text
