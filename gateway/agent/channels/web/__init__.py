"""The console's Chat page."""

import asyncio

from sanic import HTTPResponse

from gateway.agent.channels.web.board import Board
from gateway.agent.channels.web.stream import stream
from gateway.agent.commands import COMMANDS
from gateway.agent.host import Agent
from gateway.agent.workplace import MAIN
from gateway.config.agent import OFF
from gateway.console.assets import add_assets
from gateway.console.site import Site, Turned
from gateway.console.visit import Visit

BOARDS_KEPT = 20
SESSIONS_LISTED = 100


def add_chat(site: Site, agent: Agent, stopping: asyncio.Event) -> None:
    site.add_templates(__name__)
    add_assets(site, __name__)
    chat = _Chat(site, agent, stopping)
    site.get("/chat", chat.page, title="Chat")
    site.get("/chat/events", chat.events)
    site.post("/chat/send", chat.send)


class _Chat:
    def __init__(self, site: Site, agent: Agent, stopping: asyncio.Event) -> None:
        self._access, self._agent, self._stopping = site.access, agent, stopping
        self._boards: dict[str, Board] = {}  # the most recently used last

    async def page(self, visit: Visit) -> HTTPResponse:
        if visit.config.agent.workspace is None:
            return visit.render("chat/off.html")
        name = _name(visit)
        self._agent.session(name)  # refuses a bad name
        recent = self._agent.session_names()[:SESSIONS_LISTED]
        names = list(dict.fromkeys([MAIN, *recent, name]))
        return visit.render("chat/page.html", name=name, names=names, commands=COMMANDS)

    async def events(self, visit: Visit) -> None:
        def signed_in() -> bool:
            return visit.session is None or self._access.find(visit.session.cookie) is not None

        await stream(visit, self._board(visit), signed_in, self._stopping)

    async def send(self, visit: Visit) -> HTTPResponse:
        # Refused here, the text stays in its box.
        if visit.config.agent.workspace is None:
            raise Turned(409, OFF)
        if self._stopping.is_set():
            raise Turned(503, "The gateway is stopping.")
        # A stop or a clear must not be left half done because a tab was closed.
        await asyncio.shield(self._board(visit).send(visit.field("text"), visit.config))
        return HTTPResponse(status=204)

    def _board(self, visit: Visit) -> Board:
        name = _name(visit)
        board = self._boards.pop(name, None) or Board(self._agent, name, visit.config)
        unused = [n for n, b in self._boards.items() if not (b.watchers or b.session.busy)]
        for each in unused[:-BOARDS_KEPT]:
            del self._boards[each]
        self._boards[name] = board
        return board


def _name(visit: Visit) -> str:
    return visit.arg("session").strip() or MAIN
