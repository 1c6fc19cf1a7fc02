"""A peer client on the official Python SDK. `interop/README.md` has its contract."""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp_types import CreateMessageRequestParams, CreateMessageResult, ElicitResult, TextContent
from pydantic import BaseModel


async def follow(plan: dict[str, Any]) -> dict[str, Any]:
    async def user(context: object, params: object) -> ElicitResult:
        return ElicitResult(action="accept", content=plan["answer"])

    client = Client(
        server(plan),
        mode="legacy" if plan["handshake"] else "auto",
        elicitation_callback=user,
        sampling_callback=model,
    )
    async with client:
        return {
            "revision": client.protocol_version,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "steps": [await take(client, step) for step in plan["steps"]],
        }


def server(plan: dict[str, Any]) -> Any:
    if plan["transport"] == "stdio":
        return StdioServerParameters(command=plan["command"][0], args=plan["command"][1:])
    return sse_client(plan["url"]) if plan["transport"] == "sse" else plan["url"]


async def model(context: object, params: CreateMessageRequestParams) -> CreateMessageResult:
    prompt = params.messages[0].content
    assert isinstance(prompt, TextContent)
    reply = TextContent(type="text", text=prompt.text.upper())
    return CreateMessageResult(role="assistant", content=reply, model="scripted")


async def take(client: Client, step: dict[str, Any]) -> dict[str, Any]:
    seen: list[tuple[float, float | None]] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        seen.append((progress, total))

    result: BaseModel
    if step["kind"] == "tool":
        result = await client.call_tool(step["name"], step["arguments"], progress_callback=note)
    elif step["kind"] == "prompt":
        result = await client.get_prompt(step["name"], step["arguments"])
    else:
        result = await client.read_resource(step["name"])
    return {"result": result.model_dump(mode="json", by_alias=True), "progress": seen}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(follow(json.loads(sys.argv[1])))))
