"""All that the loop is handed. Replay and simulation hand it other parts, not another loop."""

import asyncio
import random
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import httpx

from gateway.admission.control import Admission
from gateway.config.resolved import Config, Key, Model
from gateway.execution.fetched_keys import FetchedKeys
from ledger.events import Event, ModelMeasured
from ledger.journal import Journal

T = TypeVar("T")
Measure = Callable[[Config, Model, Key], Awaitable[ModelMeasured | None]]


class Clock:
    """The system's time, and its threads."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(delay_s, callback)

    async def sleep(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs slow, pure work without holding up other streams."""
        return await asyncio.to_thread(work)


@dataclass(slots=True)
class Environment:
    clock: Clock
    random: random.Random
    transport: httpx.AsyncBaseTransport
    journal: Journal
    admission: Admission = field(default_factory=Admission)
    observers: list[Callable[[Event], None]] = field(default_factory=list)
    measure: Measure | None = None  # asked about models whose `probe` flag is set
    fetched_keys: FetchedKeys = field(default_factory=FetchedKeys)

    def new_id(self) -> str:
        """Starts with the time, so that the ledger's indexes grow at one end."""
        return str(uuid.UUID(int=int(self.clock.now()) << 96 | self.random.getrandbits(96)))

    def apply(self, event: Event) -> None:
        self.admission.apply(event)
        for observer in self.observers:
            observer(event)
