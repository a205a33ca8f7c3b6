"""The tools as an MCP server on stdin and stdout."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from lookhere import AsyncClient, LookhereError
from lookhere_services.agents.folders import Folders
from lookhere_services.agents.tools import Tools

_INSTRUCTIONS = (
    "Tools that look at photos. Coordinates are pixels of the upright image, from its top left "
    "corner, and a box is [x, y, width, height]. A path is absolute, or relative to one of the "
    "folders that may be read: {folders}"
)


class _Server(MCPServer[None]):
    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """The SDK would drop an unknown argument, and hide the text of our errors."""
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(f"{name} takes {', '.join(known)}, and not {unknown[0][:60]!r}")
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if isinstance(error.__cause__, LookhereError):
                raise ToolError(str(error.__cause__)) from None
            raise


def serve(folders: Folders, services: Callable[[], AbstractContextManager[AsyncClient]]) -> None:
    """Serve until stdin ends. `services` starts or reaches the models, and gives their client.

    Models can take minutes to fetch, and an agent's host waits only seconds for a greeting. So
    the protocol runs in a thread from the start, and only a tool's call waits for the models.
    """
    ready: Future[AsyncClient] = Future()
    ready.set_running_or_notify_cancel()  # so that a cancelled call cannot cancel it for all
    ended: Future[None] = Future()
    server = _server(folders, ready)

    def run() -> None:
        try:
            ended.set_result(server.run("stdio"))
        except BaseException as error:
            ended.set_exception(error)

    # A daemon, since nothing can interrupt its wait for stdin.
    threading.Thread(target=run, name="lookhere-mcp", daemon=True).start()
    with services() as client:
        ready.set_result(client)
        ended.result()


def _server(folders: Folders, ready: "Future[AsyncClient]") -> _Server:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        yield
        if ready.done():
            await ready.result().close()

    server = _Server(
        "lookhere",
        version=version("lookhere"),
        instructions=_INSTRUCTIONS.format(folders=folders),
        lifespan=lifespan,
        log_level=None,
    )
    tools = Tools(folders, lambda: asyncio.wrap_future(ready))
    harmless = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for tool in (tools.describe, tools.caption, tools.find, tools.ask):
        server.add_tool(tool, description=inspect.getdoc(tool), annotations=harmless)
    return server
