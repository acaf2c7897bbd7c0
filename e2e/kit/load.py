"""Clients that keep asking, a provider that keeps count, and the audit of one against the other."""

import asyncio
import contextlib
import itertools
import json
import random
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal

import aiohttp

from e2e.kit.gateway import eventually
from e2e.kit.script import Cut, Gate, Pause
from e2e.kit.story import Story

WORDS = ["The first part of it, ", "then the second part, ", "and at last the end."]


@dataclass
class Exchange:
    task: str  # also the prompt, so that the provider's calls can be traced to it
    status: int | None = None
    whole: bool = False
    cut: bool = False  # began, and had neither an ending nor an error


class Load:
    """A context manager. Answers take up to `longest_s`, and one call in eight breaks off."""

    def __init__(self, providers, seed, *gateways, clients=4, longest_s=0.3):
        self.chance = random.Random(seed)
        self.provider = providers.add("chat", self._script)
        self.exchanges = []
        self._seed, self._gateways, self._longest_s = seed, gateways, longest_s
        self._clients, self._numbers = clients, itertools.count()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def served(self):
        """Waits until a request made from now on has been answered."""
        first = len(self.exchanges)
        eventually(lambda: any(x.whole for x in self.exchanges[first:]), "an answer")

    @contextlib.contextmanager
    def held(self):
        """Meanwhile every client is in mid-attempt, and none between two."""
        gate, waiting = Gate(), []

        def script(call):
            waiting.append(call)
            return [gate, *self._script(call)]

        self.provider.scripts = [script]
        try:
            clients = len(self._gateways) * self._clients
            eventually(lambda: len(waiting) >= clients, "every client to be held")
            yield
        finally:
            gate.open()

    def audit(self):
        """Checks the ledger against what the provider and the clients saw, and gives the counts."""
        gateway = self._gateways[0]
        stories = eventually(lambda: _closed_stories(gateway), "every operation to close")
        calls = Counter(call.turns[0].text for call in self.provider.calls)
        counts = Counter(calls=calls.total(), operations=len(stories))
        assert calls.keys() <= stories.keys(), "a call was made off the record"
        for task, story in stories.items():
            endings = story.of("attempt_ended")
            assert story.pick("attempt_started", "attempt") == [(e["attempt"],) for e in endings]
            assert len(story.of("operation_closed")) == 1, story
            # Only an attempt that was stopped from our side may never have left.
            certain = sum(e["outcome"] in ("succeeded", "failed") for e in endings)
            assert certain <= calls[task] <= len(endings), story
            for ending in endings:
                counts.update(["attempts", ending["outcome"]])
                if ending["outcome"] == "interrupted":
                    assert ending["usage_source"] == "estimated" and Decimal(ending["cost_usd"]) > 0
        for exchange in self.exchanges:
            if exchange.whole:
                counts["answers"] += 1
                assert stories[exchange.task].pick("operation_closed", "outcome") == [
                    ("succeeded",)
                ]
        gateway.read("ledger", "verify")  # which also compares the bills with the events
        return counts

    def _script(self, call):
        chance = random.Random(f"{self._seed} {call.turns[0].text} {len(call.turns)}")
        pause = Pause(chance.uniform(0, self._longest_s / 3))
        if len(call.turns) > 1:
            return [pause, *WORDS[1:]]
        rest = [Cut()] if chance.random() < 1 / 8 else [WORDS[1], pause, WORDS[2]]
        return [pause, WORDS[0], pause, *rest]

    async def _run(self):
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as clients:
            for gateway in self._gateways * self._clients:
                clients.create_task(self._keep_asking(session, gateway))

    async def _keep_asking(self, session, gateway):
        while not self._stopping.is_set():
            self.exchanges.append(exchange := Exchange(f"load-{next(self._numbers)}"))
            with contextlib.suppress(aiohttp.ClientError):
                await _ask(session, gateway, exchange)
            if not exchange.whole:
                await asyncio.sleep(0.05)


async def _ask(session, gateway, exchange):
    messages = [{"role": "user", "content": exchange.task}]
    async with session.post(
        f"{gateway.url}/t/{exchange.task}/v1/messages",
        headers={"x-api-key": gateway.token},
        json={"model": "default", "max_tokens": 100, "stream": True, "messages": messages},
    ) as response:
        exchange.status, exchange.cut = response.status, response.ok
        text = ""
        async for line in response.content:
            if line.startswith(b"data:"):
                event = json.loads(line[5:])
                text += event.get("delta", {}).get("text", "")
                if event["type"] in ("message_stop", "error"):
                    exchange.cut = False
                    exchange.whole = event["type"] == "message_stop" and text == "".join(WORDS)


def _closed_stories(gateway):
    stories = defaultdict(Story)
    for event in gateway.story():
        if (event["task"] or "").startswith("load-"):
            stories[event["task"]].append(event)
    return all(story.of("operation_closed") for story in stories.values()) and stories
