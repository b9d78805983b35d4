"""A workspace and a home folder, and calls to shellfence through the official client."""

import asyncio
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mcp import Client, StdioServerParameters, types

ORDINARY = 4242


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


@dataclass
class Reply:
    outcome: str
    exit_code: int | None
    text: str
    question: str

    def ok(self) -> str:
        assert self.exit_code == 0, self.text
        return self.text

    def failed(self) -> str:
        """The command ran, so a refusal by the policy does not count."""
        assert self.outcome == "exited" and self.exit_code != 0, self.text
        return self.text


class Project:
    def __init__(self, root: Path, tools: Path) -> None:
        self.root, self.work, self.home = root, root / "work", root / "home"
        self.work.mkdir()
        self.home.mkdir()
        self.binary = tools / "shellfence"
        self.user = 0
        self.settings = ['limits.timeout="5m"', 'limits.hand_off="5m"']
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{tools}/go/bin:{os.environ['PATH']}",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        }

    def on_host(self, script: str) -> str:
        return subprocess.check_output(["sh", "-ec", script], cwd=self.work, env=self.env, text=True)

    def init(self, files: dict[str, str]) -> None:
        write(self.work, files)
        self.on_host(f"{self.binary} init")

    def use(self, folder: str) -> None:
        """Puts one of the installed tools' folders first on the owner's PATH."""
        self.env["PATH"] = f"{os.environ['TOOLS']}/{folder}:{self.env['PATH']}"

    def grant_port(self, port: int) -> None:
        """Lets an allowed name lead to a mock. Which names are allowed is still up to the rules under test."""
        self.settings.append(f'sandbox.network=["127.0.0.1:{port}"]')

    def set_env(self, name: str, value: str) -> None:
        self.settings.append(f"env.set.{name}={json.dumps(value)}")

    def become(self, user: int) -> None:
        self.user = user
        self.on_host(f"chown -R {user}:{user} {self.root}")

    def call(self, line: str, *, approve: bool = False) -> Reply:
        """Each call has a new server, and so a new /tmp: only the workspace and the caches carry over."""
        return asyncio.run(self._call(line, approve))

    def approved(self, line: str) -> Reply:
        reply = self.call(line, approve=True)
        assert reply.question, reply.text
        return reply

    async def _call(self, line: str, approve: bool) -> Reply:
        questions = []

        async def answer(context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
            questions.append(params.message)
            return types.ElicitResult(action="accept", content={"decision": "once" if approve else "no"})

        args = [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups", str(self.binary)]
        args += ["--policy=policy.toml", *(f"--set={setting}" for setting in self.settings)]
        server = StdioServerParameters(command="setpriv", args=args, env=self.env, cwd=self.work)
        async with Client(server, elicitation_callback=answer) as client:
            result = await client.call_tool("shell_execute", {"line": line})
        text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
        fields = result.structured_content
        return Reply(fields["outcome"], fields["exitCode"], text, "".join(questions))
