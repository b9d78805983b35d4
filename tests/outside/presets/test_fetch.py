"""Only an approved fetch reaches a registry."""

import packages
import pytest
from mocks import registry
from project import Project, files_in

PORT = 8000
URL = f"http://registry.test:{PORT}"


def prove(project: Project, served: dict[str, bytes], *, fetch: str, cache: str, use: str, shell: str) -> None:
    """`use` prints "fetched" through the package. `shell` is a plain command that runs probe.sh.

    `cache` is the owner's. Only a fetch that runs no package's code may fill it.
    """
    project.grant_port(PORT)
    folder = project.home / cache
    (project.work / "probe.sh").write_text(f"curl -s {URL}/probe; touch {folder}/probe; echo probed\n")
    with registry(PORT, served) as requested:
        project.call(use).failed()
        declined = project.call(fetch)
        assert declined.question and declined.outcome == "rejected"
        assert not requested and not files_in(folder)

        project.approved(fetch).ok()
        cached = files_in(folder)
        assert bool(cached) == fetch.startswith(("cargo", "go")) and set(served) <= set(requested)

        requested.clear()
        assert "fetched" in project.call(use).ok()
        probe = project.call(shell).ok()
        assert "probed" in probe and "not granted" in probe
        assert not requested and files_in(folder) == cached


@pytest.mark.parametrize("pip", ["pip", "python -m pip"])
def test_pip_install(project: Project, pip: str) -> None:
    project.init({"pyproject.toml": ""})
    project.call("python3 -m venv .venv").ok()
    prove(
        project,
        packages.wheel(),
        fetch=f"{pip} install --index-url {URL} --trusted-host registry.test dep",
        cache=".cache/pip",
        use="python -c 'import dep; print(dep.WORD)'",
        shell="python -c 'import os; os.system(\"sh probe.sh\")'",
    )


def test_npm_install(project: Project) -> None:
    project.init({"package.json": '{"scripts": {"test": "sh probe.sh"}}', ".npmrc": f"registry={URL}"})
    prove(
        project,
        packages.npm_package(URL),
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
    prove(
        project,
        packages.crate(URL),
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
    prove(
        project,
        packages.go_module(),
        fetch="go get example.com/dep@v1.0.0",
        cache="go/pkg/mod",
        use="go run .",
        shell="go generate",
    )
