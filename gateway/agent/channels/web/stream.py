"""Keeps one tab equal to a board, by server-sent events.

Each event is the difference from the last, and the first is everything. So nothing is queued for
a slow tab, and one that reconnects has no place to resume from.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

import orjson

from gateway.agent.channels.web.board import Board, Item
from gateway.console.site import HEADERS
from gateway.console.visit import Visit, url

FRAME_S = 0.04
LOOK_S = 1  # for what other channels have written, and whether the visitor is still signed in
KEEP_ALIVE_S = 15
STUCK_S = 30


class Picture:
    """What a tab has been sent."""

    def __init__(self) -> None:
        self._items: dict[str, Item] = {}
        self._facts: dict[str, object] = {}

    def changes(self, items: list[Item], **facts: object) -> dict[str, object]:
        facts["order"] = [item.key for item in items]
        found = {name: fact for name, fact in facts.items() if fact != self._facts.get(name)}
        whole, grown = [], {}
        for item in items:
            old = self._items.get(item.key)
            if old and _same_but_for_text(old, item) and item.text.startswith(old.text):
                if more := item.text[len(old.text) :]:
                    grown[item.key] = more
            else:
                whole.append(item)
        self._items, self._facts = {item.key: item for item in items}, facts
        return found | {name: it for name, it in [("items", whole), ("grown", grown)] if it}


def _same_but_for_text(one: Item, other: Item) -> bool:
    return (one.kind, one.title, one.state) == (other.kind, other.title, other.state)


async def stream(
    visit: Visit, board: Board, signed_in: Callable[[], bool], stopping: asyncio.Event
) -> None:
    transport: Any = visit.request.transport

    async def hang_up() -> None:
        await stopping.wait()
        transport.abort()  # a farewell would have to wait for a stuck tab

    news, watchman = asyncio.Event(), asyncio.create_task(hang_up())
    board.watchers.add(news)
    try:
        await _follow(visit, board, news, signed_in)
    except TimeoutError:
        transport.abort()
    finally:
        board.watchers.remove(news)
        watchman.cancel()


async def _follow(
    visit: Visit, board: Board, news: asyncio.Event, signed_in: Callable[[], bool]
) -> None:
    headers = HEADERS | {"x-accel-buffering": "no"}
    response: Any = await visit.request.respond(headers=headers, content_type="text/event-stream")
    picture, looked, sent = Picture(), -float(LOOK_S), time.monotonic()
    await response.send(b"retry: 1000\n\n")
    while signed_in():
        news.clear()
        if (now := time.monotonic()) - looked >= LOOK_S:
            board.catch_up()
            looked = now
        ledger = url("/session", id=board.id) if board.billed else ""
        changes = picture.changes(board.items(), busy=board.session.busy, ledger=ledger)
        if changes or now - sent > KEEP_ALIVE_S:
            sent = now
            async with asyncio.timeout(STUCK_S):
                await response.send(b"data: " + orjson.dumps(changes) + b"\n\n")
        await asyncio.sleep(FRAME_S)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), LOOK_S)
