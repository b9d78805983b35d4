"""The Python SDK 2.x, which chooses the stateless protocol."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from checks import IS_HTTP, SERVER, Checks, Json, http_headers, stdio_parameters
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ToolsListChanged
from mcp.types import CallToolResult, ListToolsResult

from mcp import Client, stdio_client


class Sdk2(Checks):
    client: Client

    async def list_tools(self) -> ListToolsResult:
        return await self.client.list_tools()

    async def call_tool(self, name: str, arguments: Json) -> CallToolResult:
        result = await self.client.call_tool(name, arguments, progress_callback=self.on_progress)
        await self.client.session.validate_tool_result(name, result)
        return result

    @asynccontextmanager
    async def expect_tool_change(self) -> AsyncIterator[None]:
        async with self.client.listen(tools_list_changed=True) as changes:
            yield
            assert isinstance(await anext(changes), ToolsListChanged)

    async def main(self) -> None:
        transport = (
            streamable_http_client(SERVER, http_client=httpx2.AsyncClient(headers=http_headers(), timeout=None))
            if IS_HTTP
            else stdio_client(stdio_parameters())
        )
        async with Client(transport, elicitation_callback=self.on_question) as self.client:
            assert self.client.protocol_version == "2026-07-28"
            await self.run()


asyncio.run(Sdk2().main())
