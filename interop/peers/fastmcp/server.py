"""A peer server on FastMCP 2. `interop/README.md` has its contract."""

import sys
from dataclasses import dataclass

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.server.elicitation import AcceptedElicitation
from mcp.types import TextContent

server: FastMCP[None] = FastMCP("fastmcp")


@dataclass
class Person:
    name: str


@server.tool
def add(a: int, b: int) -> int:
    return a + b


@server.tool
def echo(text: str) -> str:
    return text


@server.tool
def rows(count: int) -> dict[str, object]:
    tags = ["red", "green"]
    return {
        "rows": [{"id": i, "name": f"row-{i}", "score": i / 4, "tags": tags} for i in range(count)]
    }


@server.tool
async def steps(count: int, ctx: Context) -> str:
    for step in range(1, count + 1):
        await ctx.report_progress(step, count)
    return "done"


@server.tool
async def confirm(ctx: Context) -> str:
    # FastMCP declares the overload for this call in a way that mypy cannot see.
    answer: object = await ctx.elicit("Who is there?", Person)  # type: ignore[arg-type]
    assert isinstance(answer, AcceptedElicitation)
    return f"Hello, {answer.data.name}"


@server.tool
async def test_sampling(prompt: str, ctx: Context) -> str:
    reply = await ctx.sample(prompt)
    assert isinstance(reply, TextContent)
    return f"LLM response: {reply.text}"


@server.resource("test://static-text")
def static_text() -> str:
    return "This is the content of the static text resource."


@server.prompt
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["stdio"]:
            server.run("stdio", show_banner=False)
        case ["http" | "sse" as transport, port]:
            server.run(transport, show_banner=False, port=int(port))
        case ["stateless", port]:
            uvicorn.run(server.http_app(stateless_http=True, json_response=True), port=int(port))
        case _:
            sys.exit("usage: server.py stdio | (http | stateless | sse) PORT")
