"""An agent that lists a server's MCP tools and calls three, holding only a placeholder."""

import asyncio
import os
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def main():
    headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(sys.argv[1], http_client=http)) as client,
    ):
        print("tools:", *sorted(tool.name for tool in (await client.list_tools()).tools))
        for tool in ["list_sandboxes", "delete_sandbox", "create_sandbox"]:
            try:
                print(f"{tool}:", (await client.call_tool(tool)).content[0].text)
            except MCPError as error:
                print(f"{tool}:", error)


asyncio.run(main())
