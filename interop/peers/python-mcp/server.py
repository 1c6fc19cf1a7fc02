"""A peer server on the official Python SDK. `interop/README.md` has its contract."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from mcp_types import CreateMessageResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("python-mcp", log_level="WARNING")


class Person(BaseModel):
    name: str


class Row(BaseModel):
    id: int
    name: str
    score: float
    tags: list[str]


class Rows(BaseModel):
    rows: list[Row]


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def rows(count: int) -> Rows:
    tags = ["red", "green"]
    return Rows(rows=[Row(id=i, name=f"row-{i}", score=i / 4, tags=tags) for i in range(count)])


@server.tool()
async def steps(count: int, ctx: Context) -> str:
    for step in range(1, count + 1):
        await ctx.report_progress(step, count)
    return "done"


def ask_user() -> Elicit[Person]:
    return Elicit("Who is there?", Person)


@server.tool()
def confirm(person: Annotated[Person, Resolve(ask_user)]) -> str:
    return f"Hello, {person.name}"


def ask_model(prompt: str) -> Sample:
    message = SamplingMessage(role="user", content=TextContent(type="text", text=prompt))
    return Sample([message], max_tokens=100)


@server.tool()
def test_sampling(prompt: str, reply: Annotated[CreateMessageResult, Resolve(ask_model)]) -> str:
    assert isinstance(reply.content, TextContent)
    return f"LLM response: {reply.content.text}"


@server.resource("test://static-text")
def static_text() -> str:
    return "This is the content of the static text resource."


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["stdio"]:
            server.run("stdio")
        case ["sse", port]:
            server.run("sse", port=int(port))
        case ["http" | "stateless" as mode, port]:
            stateless = mode == "stateless"
            server.run(
                "streamable-http", port=int(port), stateless_http=stateless, json_response=stateless
            )
        case _:
            sys.exit("usage: server.py stdio | (http | stateless | sse) PORT")
