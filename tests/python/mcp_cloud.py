"""A cloud's MCP server, which demands the real key. It notes its port and each call in files."""

import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from starlette.responses import Response

KEY = os.environ["CLOUD_KEY"]
server = MCPServer("cloud", log_level="ERROR")


def note(tool):
    with open("calls", "a") as calls:
        print(tool, file=calls)


@server.tool()
def list_sandboxes() -> str:
    note("list_sandboxes")
    return f"none, for {KEY}"


@server.tool()
def create_sandbox() -> str:
    note("create_sandbox")
    return "created"


@server.tool()
def delete_sandbox() -> str:
    note("delete_sandbox")
    return "deleted"


app = server.streamable_http_app(json_response=sys.argv[1] == "json")


async def guarded(scope, receive, send):
    has_key = (b"authorization", f"Bearer {KEY}".encode()) in scope.get("headers", [])
    handler = app if has_key or scope["type"] != "http" else Response(status_code=401)
    await handler(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0))
Path("port").write_text(str(listener.getsockname()[1]))
uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])
