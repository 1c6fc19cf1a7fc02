"""A peer client on FastMCP 2. `interop/README.md` has its contract."""

import asyncio
import json
import sys
from typing import Any

from fastmcp import Client
from fastmcp.client.transports import (
    ClientTransport,
    SSETransport,
    StdioTransport,
    StreamableHttpTransport,
)
from mcp.types import SamplingMessage, TextContent
from pydantic import BaseModel


async def follow(plan: dict[str, Any]) -> dict[str, Any]:
    async def user(message: str, form: Any, params: object, context: object) -> Any:
        return form(**plan["answer"])

    async with Client(transport(plan), elicitation_handler=user, sampling_handler=model) as client:
        return {
            "revision": client.initialize_result.protocolVersion,
            "tools": [tool.name for tool in await client.list_tools()],
            "steps": [await take(client, step) for step in plan["steps"]],
        }


def transport(plan: dict[str, Any]) -> ClientTransport:
    if plan["transport"] == "stdio":
        return StdioTransport(plan["command"][0], plan["command"][1:], keep_alive=False)
    if plan["transport"] == "sse":
        return SSETransport(plan["url"])
    return StreamableHttpTransport(plan["url"])


async def model(messages: list[SamplingMessage], params: object, context: object) -> str:
    prompt = messages[0].content
    assert isinstance(prompt, TextContent)
    return prompt.text.upper()


async def take(client: Client[Any], step: dict[str, Any]) -> dict[str, Any]:
    seen: list[tuple[float, float | None]] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        seen.append((progress, total))

    result: BaseModel
    if step["kind"] == "tool":
        result = await client.call_tool_mcp(step["name"], step["arguments"], progress_handler=note)
    elif step["kind"] == "prompt":
        result = await client.get_prompt_mcp(step["name"], step["arguments"])
    else:
        result = await client.read_resource_mcp(step["name"])
    return {"result": result.model_dump(mode="json", by_alias=True), "progress": seen}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(follow(json.loads(sys.argv[1])))))
