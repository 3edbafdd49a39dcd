"""An MCP client that signs in by the SDK's OAuth flow, and prints each token that it then sends."""

import asyncio
import sys

import httpx2
from mcp.client.oauth import BrowserAuth


async def approve(url):
    """Does what the person's browser and the provider's page would."""
    async with httpx2.AsyncClient(trust_env=False) as browser:
        asked = httpx2.URL((await browser.get(url)).headers["location"]).params
        await browser.get(asked["redirect_uri"], params={"code": "good", "state": asked["state"]})


async def main():
    url, visits = sys.argv[1], []

    async def open_url(address):
        visits.append(asyncio.create_task(approve(address)))

    auth = BrowserAuth("tests", open_url=open_url).for_server(url)
    async with httpx2.AsyncClient(auth=auth, timeout=60) as http:
        for _ in range(2):
            reply = await http.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
            print(reply.raise_for_status().request.headers["authorization"])
    await asyncio.gather(*visits)


asyncio.run(main())
