"""What both Python SDKs must be able to do. It runs in the server's workspace."""

import asyncio
import os
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal

from mcp.types import CallToolResult, ElicitRequestParams, ElicitResult, ListToolsResult

from mcp import StdioServerParameters

SERVER = sys.argv[1]
IS_HTTP = SERVER.startswith("http://")

Json = dict[str, Any]


def stdio_parameters() -> StdioServerParameters:
    state = {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}
    return StdioServerParameters(command=SERVER, args=["--policy", "policy.toml"], env=state)


def http_headers() -> dict[str, str]:
    return {"Authorization": f"Bearer {os.environ['MCP_SHELL_HTTP_TOKEN']}"}


class Checks(ABC):
    """A subclass supplies the calls that differ from one SDK to the other."""

    def __init__(self) -> None:
        self.decision: Literal["once", "no"] | None = None
        self.questions: list[str] = []
        self.progress: list[float] = []

    @abstractmethod
    async def list_tools(self) -> ListToolsResult: ...

    @abstractmethod
    async def call_tool(self, name: str, arguments: Json) -> CallToolResult:
        """Checks every result against the output schema, which the SDKs do by themselves only on success."""

    @abstractmethod
    def expect_tool_change(self) -> AbstractAsyncContextManager[None]:
        """Leaving the block waits for the notification."""

    async def on_question(self, context: object, params: ElicitRequestParams) -> ElicitResult:
        self.questions.append(params.message)
        if self.decision is None:
            return ElicitResult(action="decline")
        return ElicitResult(action="accept", content={"decision": self.decision})

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.progress.append(progress)

    async def tool_names(self) -> set[str]:
        return {tool.name for tool in (await self.list_tools()).tools}

    async def call(self, outcome: str, name: str, **arguments: object) -> Json:
        # The SDKs name their fields differently, and agree on the wire's names.
        result = (await self.call_tool(name, arguments)).model_dump(by_alias=True)
        structure: Json = result["structuredContent"]
        assert (structure["outcome"], result["isError"]) == (outcome, outcome == "rejected"), result
        return structure

    async def tools_are_listed(self) -> None:
        assert await self.tool_names() == {"shell_execute", "shell_job", "nap"}

    async def a_call_returns_its_output(self) -> None:
        assert (await self.call("exited", "shell_execute", line="echo héllo | cat"))["stdout"] == "héllo\n"

    async def a_refusal_fits_the_output_schema(self) -> None:
        assert "rm" in (await self.call("rejected", "shell_execute", line="rm policy.toml"))["error"]

    async def a_command_runs_only_once_it_is_approved(self) -> None:
        await self.call("rejected", "shell_execute", line="touch made")
        self.decision = "no"
        await self.call("rejected", "shell_execute", line="touch made")
        assert not Path("made").exists()
        self.decision = "once"
        await self.call("exited", "shell_execute", line="touch made")
        assert Path("made").exists()
        assert ["Makes files." in question for question in self.questions] == [True] * 3, self.questions

    async def a_long_call_reports_progress(self) -> None:
        self.progress.clear()
        await self.call("exited", "shell_execute", line="sleep 2.5")
        assert len(self.progress) >= 2 and self.progress[0] < self.progress[1], self.progress

    async def a_background_job_is_awaited(self) -> None:
        job = await self.call("running", "shell_execute", line="sleep 0.3 && echo done", background=True)
        assert (await self.call("exited", "shell_job", action="wait", id=job["jobId"]))["stdout"] == "done\n"

    async def a_task_tool_answers_plainly_without_the_extension(self) -> None:
        assert (await self.call("exited", "nap", seconds="0"))["stdout"] == "rested\n"

    async def a_saved_policy_changes_the_tool_list(self) -> None:
        policy = Path("policy.toml")
        async with self.expect_tool_change():
            policy.write_text(policy.read_text() + '[tools.added]\nexec = ["true"]\n')
        assert "added" in await self.tool_names()

    async def run(self) -> None:
        for check in (
            self.tools_are_listed,
            self.a_call_returns_its_output,
            self.a_refusal_fits_the_output_schema,
            self.a_command_runs_only_once_it_is_approved,
            self.a_long_call_reports_progress,
            self.a_background_job_is_awaited,
            self.a_task_tool_answers_plainly_without_the_extension,
            self.a_saved_policy_changes_the_tool_list,
        ):
            await asyncio.wait_for(check(), timeout=20)
            print("ok:", check.__name__.replace("_", " "))
