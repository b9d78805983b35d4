"""Real toolchains build and test inside the sandbox."""

import shutil
import sysconfig

import pytest
from project import ORDINARY, Project, write

PYTHON_TESTS = """
import asyncio, multiprocessing, sys, pytest

def test_venv():
    assert sys.prefix.endswith("/work/.venv")

@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pool(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

def test_asyncio():
    async def talk():
        server = await asyncio.start_server(lambda _, writer: writer.write(b"hi\\n"), "127.0.0.1")
        reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname())
        child = await asyncio.create_subprocess_exec("false")
        return await reader.readline(), await child.wait()
    assert asyncio.run(talk()) == (b"hi\\n", 1)
"""

GO_TEST = """package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestServes(t *testing.T) {
	reply, err := http.Get(httptest.NewServer(http.NotFoundHandler()).URL)
	if err != nil || reply.StatusCode != 404 {
		t.Fatal(reply, err)
	}
}
"""

# Each fills as many MiB as its argument says.
HOGS = {
    "node hog.js": {
        "package.json": "{}",
        "hog.js": "const all = Array.from({ length: process.argv[2] }, () => Buffer.alloc(1 << 20, 1));"
        "console.log('filled', all.length)",
    },
    "go run .": {
        "go.mod": "module hog\ngo 1.21",
        "hog.go": 'package main\nimport ("os"; "strconv")\nfunc main() { n, _ := strconv.Atoi(os.Args[1]);'
        'all := make([]byte, n<<20); for i := range all { all[i] = 1 }; println("filled", len(all)>>20) }',
    },
    "java Hog.java": {
        "Hog.java": "class Hog { public static void main(String[] a) {"
        "var all = new byte[Integer.parseInt(a[0]) << 4][1 << 16];"
        "for (var one : all) java.util.Arrays.fill(one, (byte) 1);"
        'System.out.println("filled " + (all.length >> 4)); } }',
    },
}


def test_pytest_runs_multiprocessing_and_asyncio_from_a_venv(project: Project) -> None:
    project.init({"pyproject.toml": "", "test_it.py": PYTHON_TESTS})
    project.call("python3 -m venv --without-pip .venv").ok()
    (packages,) = project.work.glob(".venv/lib/*/site-packages")
    wanted = ("pytest", "_pytest", "py.py", "pluggy", "iniconfig", "packaging", "pygments")
    source = sysconfig.get_path("purelib")
    shutil.copytree(
        source,
        packages,
        ignore=lambda folder, names: [name for name in names if folder == source and name not in wanted],
        dirs_exist_ok=True,
    )
    assert "5 passed" in project.call("python -m pytest -q").ok()


def test_go_formats_vets_tests_and_runs_a_module(project: Project) -> None:
    main = 'package main\nfunc main() { println("ran") }'
    project.init({"go.mod": "module demo\ngo 1.21", "main.go": main, "main_test.go": GO_TEST})
    text = project.call("go fmt && go test -v ./... && go vet && go run .").ok()
    assert "main.go" in text and "PASS: TestServes" in text and "ran" in text


@pytest.mark.parametrize("user", [0, ORDINARY], ids=["root", "ordinary"])
@pytest.mark.parametrize("command", HOGS)
def test_a_runtime_starts_under_a_memory_limit_and_is_held_to_it(project: Project, command: str, user: int) -> None:
    project.init(HOGS[command])
    project.become(user)
    project.settings.append('commands.allow_code=["java"]')
    # Java's own default ceiling depends on the machine's memory.
    command = command.replace("java ", "java -Xmx2g ")
    assert "filled 1200" in project.call(f"{command} 1200").ok()
    project.settings.append('limits.memory="1GiB"')
    assert "filled 50" in project.call(f"{command} 50").ok()
    over = project.call(f"{command} 1200")
    assert over.exit_code != 0 and over.outcome != "rejected" and "filled 1200" not in over.text, over.text


def test_credentials_in_the_home_folder_are_unreadable(project: Project) -> None:
    names = [".npmrc", ".cargo/credentials.toml", ".pypirc", ".netrc", ".git-credentials", ".config/pip/pip.conf"]
    write(project.home, dict.fromkeys(names, "# planted\n") | {".cargo/registry/shared": "visible\n"})
    # As rustup lays it out: the programs beside the credentials.
    project.on_host('mkdir ~/.cargo/bin; cp -L "$(command -v cargo)" ~/.cargo/bin')
    project.env["PATH"] = f"{project.home}/.cargo/bin:{project.env['PATH']}"
    read = "cat " + " ".join(f"{project.home}/{name}" for name in [*names, ".cargo/registry/shared"])
    package = f'{{"scripts": {{"test": "{read}", "install": "{read}"}}}}'
    project.init({"package.json": package, "Cargo.toml": "", "pyproject.toml": "", "go.mod": ""})
    assert project.on_host(read).count("planted") == len(names)
    python = f"python3 -c 'import subprocess; subprocess.check_call(\"{read}\".split())'"
    for reply in [project.call(read), project.call(python), project.call("npm test"), project.approved("npm install")]:
        assert "visible" in reply.failed() and "planted" not in reply.text
