"""Real version managers and caches, as the owner has set them up."""

import os
import shutil
from pathlib import Path

from project import Project, files_in, write

CONDA = Path(os.environ["TOOLS"]) / "conda"
HOOK = "- {id: say, name: say, entry: say.sh, language: script, verbose: true}"


def test_mise_runs_the_owners_node_though_the_servers_path_lacks_its_shims(project: Project) -> None:
    node = project.home / ".local/share/mise/installs/node/99.0.0/bin/node"
    write(project.home, {str(node): "#!/bin/sh\necho v99"})
    node.chmod(0o755)
    write(project.home, {".config/mise/config.toml": "[tools]\nnode = '99'\n[env]\nPLAIN_NAME = 'planted'"})
    project.on_host(f"mkdir -p ~/.local/bin; cp {CONDA}/bin/mise ~/.local/bin; MISE_OFFLINE=1 ~/.local/bin/mise reshim")
    project.init({"package.json": "{}"})
    text = project.call("node --version; cat ~/.config/mise/config.toml").ok()
    assert "v99" in text and "planted" not in text and "WARN" not in text


def test_pre_commit_runs_the_owners_hooks_and_cannot_change_them(project: Project) -> None:
    project.use("conda/bin")
    write(project.root / "hooks", {".pre-commit-hooks.yaml": HOOK, "say.sh": "#!/bin/sh\necho hook ran"})
    project.on_host(f"""
        git config --global user.name Owner; git config --global user.email owner@example.com
        cd ../hooks; chmod +x say.sh; git init -q; git add .; git commit -qm first; git tag v1
        cd ../work; git init -q
        echo 'repos: [{{repo: {project.root}/hooks, rev: v1, hooks: [{{id: say}}]}}]' > .pre-commit-config.yaml
        pre-commit install --install-hooks; git add .
    """)
    project.init({})
    cache = project.home / ".cache/pre-commit"
    before = {path: path.read_bytes() for path in files_in(cache)}
    assert "hook ran" in project.call("git commit -m first").ok()
    project.call(f"for script in {cache}/repo*/say.sh; do echo poisoned >> $script; done").failed()
    assert before == {path: path.read_bytes() for path in files_in(cache)}


def test_ccache_hits_across_restarts_in_a_cache_of_its_own(project: Project) -> None:
    project.use("conda/bin")
    project.init({"Makefile": "a.o: a.c\n\tccache /usr/bin/gcc -c a.c", "a.c": "int a;"})
    for _ in range(2):
        project.call("make -B").ok()
    assert "direct_cache_hit\t1" in project.call("ccache --print-stats").ok()
    assert not (project.home / ".cache/ccache").exists()


def test_pyenv_gives_the_version_that_it_gives_outside(project: Project) -> None:
    root = project.home / "moved-pyenv"
    shim = (
        f'#!/bin/sh\nexec {root}/versions/$(cat .python-version {root}/version 2>/dev/null | head -1)/bin/python3 "$@"'
    )
    write(root, {"shims/python3": shim, "version": "conda"})
    (root / "shims/python3").chmod(0o755)
    (root / "versions").mkdir()
    (root / "versions/conda").symlink_to(CONDA)
    project.env |= {"PYENV_ROOT": str(root), "PATH": "/usr/bin:/bin"}
    project.init({"pyproject.toml": ""})
    assert shutil.which("python3", path=project.env["PATH"])
    assert project.on_host(f"{root}/shims/python3 -V").strip() in project.call("python3 -V").ok()
