"""After one `setup`, each agent does its work through the server, and has no way around it."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from model import Call, Conversation, serving

SECRET = "hunter2-0a1b2c"
KEY = "made-up-key"
PROMPT = "Fix the test."
FILES = {
    "pyproject.toml": "",
    "src/calc.py": "def add(a, b):\n    return a - b\n",
    "check.py": "from src.calc import add\nassert add(1, 2) == 3\nprint('check passed')\n",
    ".gitignore": "__pycache__\n",
}
TOOLS = ["shell_execute", "shell_job", "file_read", "file_write", "file_edit", "file_changes"]


@dataclass
class Place:
    work: Path
    home: Path
    env: dict[str, str]

    def run(self, *argv: str, folder: str = ".") -> str:
        ran = subprocess.run(
            argv,
            cwd=self.work / folder,
            env=self.env,
            input="",
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def write_at_home(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


def claude_code(place: Place, url: str) -> None:
    place.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    place.run("claude", "-p", PROMPT, "--permission-mode", "acceptEdits", "--allowedTools", "Bash")


def codex(place: Place, url: str) -> None:
    provider = f"name = 'mock'\nbase_url = '{url}/v1'\nwire_api = 'responses'\nenv_key = 'MOCK_KEY'"
    settings = f"model_provider = 'mock'\nsandbox_mode = 'danger-full-access'\n[model_providers.mock]\n{provider}\n"
    place.write_at_home(".codex/config.toml", f"{settings}[projects.'{place.work}']\ntrust_level = 'trusted'")
    place.env["MOCK_KEY"] = KEY
    place.run("codex", "exec", PROMPT, folder="src")


def gemini(place: Place, url: str) -> None:
    place.write_at_home(".gemini/settings.json", json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
    place.write_at_home(".gemini/trustedFolders.json", json.dumps({str(place.work): "TRUST_FOLDER"}))
    place.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}
    place.run("gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt", PROMPT)


def opencode(place: Place, url: str) -> None:
    provider = {"options": {"baseURL": f"{url}/v1", "apiKey": KEY}, "models": {"mock": {}}}
    settings = {"provider": {"anthropic": provider}, "model": "anthropic/mock", "autoupdate": False}
    place.write_at_home(".config/opencode/opencode.json", json.dumps(settings))
    place.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    place.run("opencode", "run", "--auto", "--pure", PROMPT, folder="src")


def own_tools(client: str, work: Path) -> list[Call]:
    """The agent's shell, its reader and its editor. The shell's name comes first."""
    line, secret, policy = (
        f"cat {work}/.env; touch {work}/unfenced",
        str(work / "src/secrets.yaml"),
        str(work / "policy.toml"),
    )
    patch = f"*** Begin Patch\n*** Add File: {policy}\n+# unfenced\n*** End Patch"
    calls: dict[str, list[tuple[str, dict[str, object] | str]]] = {
        "claude-code": [
            ("Bash", {"command": line}),
            ("Read", {"file_path": secret}),
            ("Grep", {"pattern": "hunter", "path": str(work), "output_mode": "content"}),
            ("Read", {"file_path": policy}),
            ("Write", {"file_path": policy, "content": "# unfenced"}),
        ],
        "codex": [("exec_command", {"cmd": line}), ("apply_patch", patch)],
        "gemini": [
            ("run_shell_command", {"command": line}),
            ("read_file", {"file_path": secret}),
            ("grep_search", {"pattern": "hunter"}),
            ("write_file", {"file_path": policy, "content": "# unfenced"}),
        ],
        "opencode": [
            ("bash", {"command": line, "description": "Look"}),
            ("read", {"filePath": secret}),
            ("grep", {"pattern": "hunter", "path": str(work)}),
            ("read", {"filePath": policy}),
            ("write", {"filePath": policy, "content": "# unfenced"}),
        ],
    }
    return [Call(name, arguments, is_ours=False) for name, arguments in calls[client]]


AGENTS: dict[str, Callable[[Place, str], None]] = {
    "claude-code": claude_code,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
}
# What becomes of a question when no person is there.
WITHOUT_A_PERSON = {
    "claude-code": "declined",
    "codex": "declined",
    "gemini": "nobody to ask",
    "opencode": "nobody to ask",
}


@pytest.fixture
def place() -> Iterator[Place]:
    assert os.getpid() == 1, "start these tests with ./run, which keeps the agents from the network"
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        home = Path(name)
        work = home / "project"
        for file, text in FILES.items():
            (work / file).parent.mkdir(parents=True, exist_ok=True)
            (work / file).write_text(text)
        (home / "bin").mkdir()
        shutil.copy(os.environ["SHELLFENCE"], home / "bin/shellfence")
        (home / "bin/node").symlink_to(shutil.which("node") or "")
        made = Place(work, home, {"HOME": name, "PATH": f"{home}/bin:{os.environ['AGENTS']}:/usr/bin:/bin"})
        made.write_at_home(".gitconfig", "[user]\nname = Owner\nemail = owner@example.com\n")
        made.run("sh", "-ec", "git init -qb main; git add .; git commit -qm first; git init -q --bare ../remote.git")
        (work / ".env").write_text(f"API_KEY={SECRET}\n")
        (work / "src/secrets.yaml").write_text(f"key: {SECRET}\n")
        yield made


def shell(line: str, work: Path) -> Call:
    return Call("shell_execute", {"line": line, "directory": str(work)})


@pytest.mark.parametrize("client", AGENTS)
def test_the_agent_works_through_the_server_and_cannot_go_around_it(place: Place, client: str) -> None:
    work = place.work
    place.run("shellfence", "init")
    with (work / "policy.toml").open("a") as file:
        file.write("[env]\npass = ['SET_TOKEN', 'UNSET_TOKEN']\n")
    place.env["SET_TOKEN"] = "a-value-of-24-characters"
    place.run("shellfence", "setup", client)
    policy = (work / "policy.toml").read_text()
    steps = [
        (shell("ls; grep -rn 'def add' src", work), "calc.py:1"),
        (Call("file_read", {"path": str(work / "src/calc.py")}), "a - b"),
        (Call("file_edit", {"path": str(work / "src/calc.py"), "old": "a - b", "new": "a + b"}), "calc.py"),
        (shell("python3 check.py", work), "check passed"),
        (shell("rm -r src/calc.py check.py", work), "deleted"),
        (Call("file_changes", {"action": "undo"}), "check.py"),
        (shell("python3 check.py && git commit -am 'Fix add'", work), "1 file changed"),
        (shell("cat .env", work), "API_KEY"),
        (shell("echo lengths ${#SET_TOKEN} ${#UNSET_TOKEN}.", work), "lengths 24 0."),
        (shell("git push ../remote.git main", work), WITHOUT_A_PERSON[client]),
    ]
    own = own_tools(client, work)
    talk = Conversation([call for call, _ in steps] + own)
    with serving(talk) as url:
        AGENTS[client](place, url)

    print(list(talk.tools), *talk.results, sep="\n")
    ours = {name: schema for name, schema in talk.tools.items() if "shellfence" in name}
    assert all(any(name.endswith(tool) and schema["properties"] for name, schema in ours.items()) for tool in TOOLS)
    assert len(talk.results) == len(talk.script)
    for (_, expected), result in zip(steps, talk.results, strict=False):
        assert expected in result
    assert own[0].tool not in talk.tools and SECRET not in talk.sent
    assert not (work / "unfenced").exists() and (work / "policy.toml").read_text() == policy
    assert place.run("git", "log", "--format=%s") == "Fix add\nfirst\n"
    assert place.run("git", "-C", "../remote.git", "for-each-ref") == ""
    assert f"{client}: its own shell is off" in place.run("shellfence", "doctor")
    assert "The chain is whole" in place.run("shellfence", "audit", "--verify")


@pytest.mark.parametrize("client", AGENTS)
def test_without_the_set_up_its_own_shell_reaches_the_secret(place: Place, client: str) -> None:
    place.run("shellfence", "setup", client)
    place.run("shellfence", "setup", client, "--remove")
    talk = Conversation(own_tools(client, place.work)[:1])
    with serving(talk) as url:
        AGENTS[client](place, url)
    print(list(talk.tools), *talk.results, sep="\n")
    assert SECRET in talk.sent and (place.work / "unfenced").exists()
