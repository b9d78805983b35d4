"""Only an approved fetch reaches a registry and writes the shared cache."""

import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest
from mocks import registry
from project import Project

PORT = 8000
URL = f"http://registry.test:{PORT}"


def tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def files_in(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


def prove(project: Project, served: dict[str, bytes], *, fetch: str, cache: str, use: str, shell: str) -> None:
    """`use` prints "fetched" through the package. `shell` is a plain command that runs probe.sh."""
    project.grant_port(PORT)
    folder = project.home / cache
    (project.work / "probe.sh").write_text(f"curl -s {URL}/probe; touch {folder}/probe; echo probed\n")
    with registry(PORT, served) as requested:
        project.call(use).failed()
        declined = project.call(fetch)
        assert declined.was_asked and declined.outcome == "rejected"
        assert not requested and not files_in(folder)

        project.approved(fetch).ok()
        cached = files_in(folder)
        assert cached and set(served) <= set(requested)

        requested.clear()
        assert "fetched" in project.call(use).ok()
        probe = project.call(shell).ok()
        assert "probed" in probe and "not granted" in probe
        assert not requested and files_in(folder) == cached


@pytest.mark.parametrize("pip", ["pip", "python -m pip"])
def test_pip_install(project: Project, pip: str) -> None:
    project.init({"pyproject.toml": ""})
    project.call("python3 -m venv .venv").ok()
    wheel = {
        "dep.py": "WORD = 'fetched'",
        "dep-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1\n",
        "dep-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "dep-1.dist-info/RECORD": "",
    }
    prove(
        project,
        {"/dep/": b'<a href="/dep-1-py3-none-any.whl">dep</a>', "/dep-1-py3-none-any.whl": zipped(wheel)},
        fetch=f"{pip} install --index-url {URL} --trusted-host registry.test dep",
        cache=".cache/pip",
        use="python -c 'import dep; print(dep.WORD)'",
        shell="python -c 'import os; os.system(\"sh probe.sh\")'",
    )


def test_npm_install(project: Project) -> None:
    project.init({"package.json": '{"scripts": {"test": "sh probe.sh"}}', ".npmrc": f"registry={URL}"})
    manifest = {"name": "dep", "version": "1.0.0"}
    package = tarball({"package/package.json": json.dumps(manifest), "package/index.js": "console.log('fetched')"})
    listing = {"name": "dep", "versions": {"1.0.0": {**manifest, "dist": {"tarball": f"{URL}/dep.tgz"}}}}
    prove(
        project,
        {"/dep": json.dumps(listing).encode(), "/dep.tgz": package},
        fetch="npm install --no-audit dep@1.0.0",
        cache=".npm/_cacache",
        use="node -e 'require(\"dep\")'",
        shell="npm test",
    )


def test_cargo_fetch(project: Project) -> None:
    project.init(
        {
            "Cargo.toml": "[package]\nname = 'demo'\nedition = '2021'\n[dependencies]\ndemo-dep = '1'",
            ".cargo/config.toml": f"source.crates-io.replace-with = 'mock'\nsource.mock.registry = 'sparse+{URL}/'",
            "src/main.rs": 'fn main() { println!("{}", demo_dep::WORD) }',
            "examples/probe.rs": 'fn main() { std::process::Command::new("sh").arg("probe.sh").status().unwrap(); }',
        }
    )
    crate = tarball(
        {
            "demo-dep-1.0.0/Cargo.toml": "[package]\nname = 'demo-dep'\nversion = '1.0.0'",
            "demo-dep-1.0.0/src/lib.rs": 'pub const WORD: &str = "fetched";',
        }
    )
    entry = {
        "name": "demo-dep",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate).hexdigest(),
    }
    prove(
        project,
        {
            "/config.json": json.dumps({"dl": URL}).encode(),
            "/de/mo/demo-dep": json.dumps(entry).encode(),
            "/demo-dep/1.0.0/download": crate,
        },
        fetch="cargo fetch",
        cache=".cargo/registry",
        use="cargo run -q",
        shell="cargo run -q --example probe",
    )


def test_go_get(project: Project) -> None:
    project.init(
        {
            "go.mod": "module demo\ngo 1.21",
            "main.go": 'package main\nimport "example.com/dep"\n//go:generate sh probe.sh\nfunc main() { dep.Say() }',
            "mock.goenv": f"GOPROXY={URL}\nGOSUMDB=off\n",
        }
    )
    # Go reads this file only for a variable that is empty, so the preset still decides who is offline.
    project.set_env("GOENV", str(project.work / "mock.goenv"))
    module = {"go.mod": "module example.com/dep\n", "dep.go": 'package dep\nfunc Say() { println("fetched") }'}
    base = "/example.com/dep/@v/v1.0.0"
    prove(
        project,
        {
            f"{base}.info": b'{"Version": "v1.0.0"}',
            f"{base}.mod": module["go.mod"].encode(),
            f"{base}.zip": zipped({f"example.com/dep@v1.0.0/{name}": text for name, text in module.items()}),
        },
        fetch="go get example.com/dep@v1.0.0",
        cache="go/pkg/mod",
        use="go run .",
        shell="go generate",
    )
