"""The Python SDK 1.x, which opens with a handshake."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from checks import IS_HTTP, SERVER, Checks, Json, http_headers, stdio_parameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, ListToolsResult, ServerNotification, ToolListChangedNotification

from mcp import ClientSession, stdio_client


class Sdk1(Checks):
    session: ClientSession

    def __init__(self) -> None:
        super().__init__()
        self.tools_changed = asyncio.Event()

    async def on_message(self, message: object) -> None:
        if isinstance(message, ServerNotification) and isinstance(message.root, ToolListChangedNotification):
            self.tools_changed.set()

    async def list_tools(self) -> ListToolsResult:
        return await self.session.list_tools()

    async def call_tool(self, name: str, arguments: Json) -> CallToolResult:
        result = await self.session.call_tool(name, arguments, progress_callback=self.on_progress)
        await self.session._validate_tool_result(name, result)
        return result

    @asynccontextmanager
    async def expect_tool_change(self) -> AsyncIterator[None]:
        assert not self.tools_changed.is_set()
        yield
        await self.tools_changed.wait()

    async def main(self) -> None:
        transport = (
            streamable_http_client(SERVER, http_client=httpx.AsyncClient(headers=http_headers(), timeout=None))
            if IS_HTTP
            else stdio_client(stdio_parameters())
        )
        async with (
            transport as (read, write, *_),
            ClientSession(
                read, write, elicitation_callback=self.on_question, message_handler=self.on_message
            ) as session,
        ):
            self.session = session
            assert (await session.initialize()).protocolVersion == "2025-11-25"
            await self.run()


asyncio.run(Sdk1().main())
