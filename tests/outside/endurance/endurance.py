"""Shows that the server lasts: under long use, floods, kills and exhausted resources.

Usage: endurance.py BINARY [--short] [TRIAL...]
"""

import json
import os
import random
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BINARY = str(Path(sys.argv[1]).resolve())
IS_SHORT = "--short" in sys.argv
POLICY = """
commands = { allow = ["true", "cat", "wc", "sleep", "seq", "echo"], allow_code = ["sh"] }
audit.file = "audit.jsonl"
limits = { reply = "8KiB", on_output_limit = "truncate" }
"""
SCRIPT_POLICY = """
file_tools = true
commands = { shell = true, unlisted = "allow" }
audit.size = "1MiB"
undo.size = "2MiB"
"""
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
MARKER = f"600.{os.getpid()}"
chance = random.Random(1)


class Server:
    def __init__(self, root: Path, wrapper: Sequence[str] = ()) -> None:
        self.process = subprocess.Popen(
            [*wrapper, BINARY, "--policy", "../policy.toml", "--workspace", "."],
            cwd=root / "work",
            env={"HOME": str(root / "home"), "PATH": "/usr/bin:/bin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=1,
            text=True,
        )
        self.last_id = 0

    def send(self, message: Json) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def begin(self, arguments: Json, tool: str = "shell_execute") -> int:
        self.last_id += 1
        params = {"name": tool, "arguments": arguments, "_meta": META}
        self.send({"id": self.last_id, "method": "tools/call", "params": params})
        return self.last_id

    def receive(self) -> tuple[int, Json]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line.endswith("\n"):
            raise EOFError
        message = json.loads(line)
        return message["id"], message["result"].get("structuredContent", message["result"])

    def call(self, arguments: Json, tool: str = "shell_execute") -> Json:
        wanted = self.begin(arguments, tool)
        return next(result for number, result in iter(self.receive, None) if number == wanted)

    def close(self) -> None:
        self.process.communicate(timeout=20)
        assert self.process.returncode == 0


def descendants(pid: int) -> Iterator[int]:
    try:
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return
    for child in map(int, " ".join(lists).split()):
        yield child
        yield from descendants(child)


def is_running(pid: int | str, argv: bytes = b"") -> bool:
    try:
        found = Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False
    return found != b"" and argv in found


def orphans() -> list[str]:
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and is_running(pid, MARKER.encode())]


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def footprint(server: Server) -> dict[str, int]:
    """At rest: once idle cells have been retired, down to the nursery and one cell."""
    pid = server.process.pid
    eventually(lambda: len(list(descendants(pid))) <= 2)
    status = Path(f"/proc/{pid}/status").read_text().split()
    helpers = list(descendants(pid))
    return {
        "KiB": int(status[status.index("RssAnon:") + 1]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "processes": len(helpers),
        "mounts": sum(Path(f"/proc/{each}/mountinfo").read_text().count("\n") for each in [pid, *helpers]),
    }


def assert_flat(half_way: dict[str, int], at_end: dict[str, int]) -> None:
    for name, count in half_way.items():
        assert at_end[name] <= (count * 1.1 + 1024 if "KiB" in name else count), (half_way, at_end)


def mixed_calls(server: Server, root: Path, count: int) -> None:
    kinds: list[tuple[int, Json, str]] = [
        (600, {"command": ["true"]}, "exited"),
        (150, {"line": "cat < data | wc -l"}, "exited"),
        (100, {"line": "echo d* > out && cat", "stdin": "text"}, "exited"),
        (100, {"line": "rm data"}, "rejected"),
        (10, {"line": f"sleep {MARKER}", "timeout": 0.005}, "timeout"),
        (10, {"line": f"sleep {MARKER}"}, "cancelled"),
        (10, {"line": f"sh -c 'setsid sleep {MARKER} &'"}, "exited"),
        (5, {"line": "seq 20000"}, "exited"),
        (5, {"line": "seq 10", "background": True}, "running"),
    ]
    expected: dict[int, str] = {}
    beside_a_save: set[int] = set()

    def check_one() -> None:
        number, result = server.receive()
        # A cell that ends while a new secret is being covered counts as having seen it.
        is_stopped = number in beside_a_save and "the user saved `.env`" in result.get("error", "")
        assert result["outcome"] == expected.pop(number) or is_stopped, result

    for index, (_, arguments, outcome) in enumerate(chance.choices(kinds, [kind[0] for kind in kinds], k=count)):
        number = server.begin(arguments)
        if outcome == "cancelled":
            time.sleep(chance.random() / 500)
            server.send({"method": "notifications/cancelled", "params": {"requestId": number}})
        else:
            expected[number] = outcome
        if index % 500 == 0:
            (root / "policy.toml").write_text(f"{POLICY}# {index}")
            (root / "work/.env").unlink(missing_ok=True)
            (root / "work/.env").write_text("")
            beside_a_save.update(expected)
        while len(expected) >= 8:
            check_one()
    while expected:
        check_one()


def audited_calls(log: Path) -> int:
    """Counts the end records. Every line must be whole, and every start must have its end."""
    records = [json.loads(line) for line in log.read_text().splitlines()]
    started = {record["id"] for record in records if record["event"] == "shell_start_audit"}
    ended = [record.get("id") for record in records if record["event"] == "shell_execution_audit"]
    assert started and started <= set(ended), started - set(ended)
    return len(ended)


def long_use(root: Path) -> str:
    server, count = Server(root), 2_000 if IS_SHORT else 50_000
    mixed_calls(server, root, count)
    half_way = footprint(server)
    mixed_calls(server, root, count)
    at_end = footprint(server)
    server.close()
    assert_flat(half_way, at_end)
    assert audited_calls(root / "audit.jsonl") == 2 * count
    return f"{2 * count} calls, each audited; flat from half-way at {half_way}"


def shellfence(root: Path, *words: str) -> str:
    command = [BINARY, "--policy", "../policy.toml", "--workspace", ".", *words]
    return subprocess.check_output(command, cwd=root / "work", env={"HOME": str(root / "home")}, text=True)


def plant(root: Path, policy: str) -> None:
    """A folder for each of two servers."""
    (root / "policy.toml").write_text(policy)
    for side in "01":
        for number in range(20):
            file = root / f"work/{side}/{number % 4}/{number}"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"file {number}\n" * 100)


def tree(root: Path) -> dict[Path, tuple[int, bytes]]:
    def content(path: Path) -> bytes:
        return bytes(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else b""

    return {path: (path.lstat().st_mode, content(path)) for path in (root / "work").rglob("*")}


def random_script(side: int) -> str:
    kinds = [
        "rm -rf {a}",
        "mv {a} {b}",
        "mkdir -p {a}/{b} && seq 500 > {a}/{b}/new",
        "sed -i s/file/line/ {a}/*",
        "for f in {a}/*; do echo more >> $f; done",
        "chmod -R g+w {a}",
        "ln -s ../{b} {a}/link",
        "cp -r {a} {b}",
    ]
    steps = [chance.choice(kinds).format(a=chance.randrange(5), b=chance.randrange(5)) for _ in range(6)]
    return f"cd {side}; echo $RANDOM >> log; {'; '.join(steps)}; true"


def disk_kib(folder: Path) -> int:
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0])


def scripts_and_undo(root: Path) -> str:
    plant(root, SCRIPT_POLICY)
    servers, before, rounds = [Server(root), Server(root)], tree(root), 150 if IS_SHORT else 2_500

    def work() -> list[dict[str, int]]:
        for _ in range(rounds):
            for side, server in enumerate(servers):
                server.begin({"line": random_script(side)})
            changes = [server.receive()[1]["changes"]["id"] for server in servers]
            # Each takes back what the other did.
            for server, change in zip(reversed(servers), changes, strict=True):
                server.begin({"action": "undo", "id": change}, "file_changes")
            assert not any(server.receive()[1]["isError"] for server in servers)
            assert tree(root) == before
        return [footprint(server) | {"disk KiB": disk_kib(root / "home")} for server in servers]

    for half_way, at_end in zip(work(), work(), strict=True):
        assert_flat(half_way, at_end)
    for server in servers:
        server.close()
    shellfence(root, "audit", "--verify")
    return f"two servers ran and undid {4 * rounds} scripts; flat from half-way at {half_way}"


def undo_after_kills(root: Path) -> str:
    plant(root, SCRIPT_POLICY.replace("2MiB", "2GiB"))
    before, bystander, rounds, latest, undone = tree(root), Server(root), 20 if IS_SHORT else 200, 0, 0
    for index in range(rounds):
        server = Server(root)
        assert server.call({"line": "true"})["exitCode"] == 0
        server.begin({"line": "; cd ..; ".join(random_script(0) for _ in range(3)) + f"; sleep {MARKER}"})
        bystander.begin({"line": random_script(1)})
        while not (root / "work/0/log").exists():
            time.sleep(0.001)
        time.sleep(chance.random() / 50)
        helpers = list(descendants(server.process.pid))
        kill_one_of(server.process.pid, index % 2 == 0)
        time.sleep(chance.random() / 100)
        server.process.kill()
        server.process.communicate()
        eventually(lambda: not any(map(is_running, helpers)))  # noqa: B023
        assert bystander.receive()[1]["exitCode"] == 0
        listed = [int(line.split()[0]) for line in shellfence(root, "changes").splitlines() if line[0].isdigit()]
        for change in sorted((each for each in listed if each > latest), reverse=True):
            latest = int(shellfence(root, "undo", str(change)).split("shellfence undo ")[1].split("`")[0])
            undone += 1
        assert tree(root) == before, index
    bystander.close()
    shellfence(root, "audit", "--verify")
    return f"after each of {rounds} kills beside a second server, undo restored the tree ({undone} changes)"


def flood(server: Server, count: int, line: str) -> Counter[str]:
    sender = threading.Thread(target=lambda: [server.begin({"line": line}) for _ in range(count)])
    sender.start()
    results = [server.receive()[1] for _ in range(count)]
    sender.join()
    return Counter(result.get("error", "answered") for result in results)


def many_at_once(root: Path) -> str:
    server = Server(root)
    thousand, more = flood(server, 1000, "sleep 0.05"), flood(server, 3000, "sleep 0.05")
    server.close()
    assert thousand == {"answered": 1000}
    assert all(why == "answered" or "concurrency limit reached" in why for why in more), more
    return f"1000 of 1000 answered; {more['answered']} of 3000 answered, and the rest refused"


def kill_one_of(pid: int, with_server: bool) -> None:
    """The server, or one of the helpers that it started."""
    helpers = [each for each in descendants(pid) if is_running(each, b"--sandbox-helper")]
    try:
        os.kill(pid if with_server or not helpers else chance.choice(helpers), signal.SIGKILL)
    except ProcessLookupError:
        pass


def kills(root: Path) -> str:
    rounds = 20 if IS_SHORT else 200
    acknowledged: list[str] = []
    finished: set[str] = set()
    for index in range(rounds):
        server = Server(root)
        killer = threading.Timer(chance.random() / 8, kill_one_of, [server.process.pid, index % 2 == 0])
        killer.start()
        try:
            while killer.is_alive():
                runaway = f"sh -c 'setsid sleep {MARKER} & sleep {MARKER}'"
                results = [server.call({"line": line, "background": True}) for line in [runaway, "seq 1000"]]
                acknowledged += [result["jobId"] for result in results]
                if server.call({"action": "wait", "id": acknowledged[-1]}, "shell_job")["exitCode"] == 0:
                    finished.add(acknowledged[-1])
        except (EOFError, BrokenPipeError):
            pass
        killer.join()
        helpers = list(descendants(server.process.pid))
        server.process.kill()
        server.process.communicate()
        eventually(lambda: not orphans() and not any(map(is_running, helpers)))  # noqa: B023
    server, whole = Server(root), "".join(f"{number}\n" for number in range(1, 1001))
    for job in acknowledged:
        result = server.call({"action": "wait", "id": job}, "shell_job")
        assert result.get("jobId") == job and result["outcome"] != "running", result
        assert result["stdout"] == whole if job in finished or result["exitCode"] == 0 else result["error"], result
    server.close()
    return f"{rounds} kills left no orphan; all {len(acknowledged)} acknowledged jobs read back"


def full_disk(root: Path) -> str:
    (root / "policy.toml").write_text(POLICY.replace("audit.jsonl", "home/audit.jsonl"))
    script = f'mount -t tmpfs -o size=1m none {shlex.quote(str(root / "home"))} && exec "$@"'
    server = Server(root, ["unshare", "-Urm", "sh", "-c", script, "sh"])
    assert server.call({"line": "true"})["exitCode"] == 0
    disk = Path(f"/proc/{server.process.pid}/root{root}/home")
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], stderr=subprocess.DEVNULL, check=False)
    results = [server.call({"line": "true"}) for _ in range(50)]
    assert "audit file" in results[-1]["error"] and "No space" in results[-1]["error"]
    (disk / "filler").unlink()
    assert server.call({"line": "true"})["exitCode"] == 0
    assert audited_calls(disk / "audit.jsonl") == 52
    server.close()
    return "calls were refused while the disk was full, and no audit record was lost"


def no_descriptors(root: Path) -> str:
    subprocess.run(
        "git init -q . && git config core.hooksPath tools && mkdir tools", shell=True, cwd=root / "work", check=True
    )
    server, seen = Server(root), Counter[str]()
    assert server.call({"line": "true"})["exitCode"] == 0
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for limit in [12, 20, 24, 32, 48, 64, 128]:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, hard))
        (root / f"work/{limit}").mkdir()
        (root / f"work/{limit}/.env").write_text("SECRET")
        seen += flood(server, 100, "sleep 0.01 | cat < data")
        assert "SECRET" not in server.call({"line": f"cat {limit}/.env"})["stdout"]
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (hard, hard))
    assert all(why == "answered" or "open files" in why or "descriptors" in why for why in seen), seen
    assert flood(server, 100, "sleep 0.01 | cat < data") == {"answered": 100}
    assert "denied" in server.call({"command": ["sh", "-c", "echo > tools/pre-commit"]})["stderr"]
    assert server.call({"line": "echo */.env"})["stdout"].count("/.env") == 7
    server.close()
    return f"{seen['answered']} of 700 answered, the rest told why, and all answered afterwards"


trials = [long_use, scripts_and_undo, many_at_once, kills, undo_after_kills, full_disk, no_descriptors]
for trial in [trial for trial in trials if trial.__name__ in sys.argv] or trials:
    with tempfile.TemporaryDirectory() as folder:
        for name in ["work", "home"]:
            Path(folder, name).mkdir()
        Path(folder, "work/data").write_text("line\n" * 1000)
        Path(folder, "policy.toml").write_text(POLICY)
        print(f"{trial.__name__}: {trial(Path(folder))}", flush=True)
        assert not orphans()
