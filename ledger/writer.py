"""The gateway's side of the ledger: one queue, served in order over one connection.

Whatever gathers in the queue during one commit goes into the next. An entry leaves the queue only
once it is stored or refused, and storing it twice is harmless, so any failure is simply retried.
"""

import asyncio
import contextlib
import dataclasses
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar

import structlog

from ledger import sql
from ledger.batch import REFUSALS, Appender, Entry
from ledger.codec import CONTENT_FIELDS, content_of
from ledger.database import DATABASE_ERRORS, Connection, Database, describe
from ledger.errors import LedgerError
from ledger.events import Event, OperationClosed
from ledger.journal import Holder, SpendQuery, Standing
from ledger.reader import read_events
from ledger.snapshots import Snapshot, snapshot

BUFFER_EVENTS_MAX = 100_000
BUFFER_BYTES_MAX = 128 << 20
BATCH_EVENTS_MAX = 500
BATCH_BYTES_MAX = 4 << 20
COMMIT_DEADLINE_S = 3.5
STALLED_AFTER_S = 3.0
RECONNECT_AFTER_S = 60.0
FLUSH_DEADLINE_S = 5.0
TICK_S = 0.25
ABSENCE_S = 2.0  # A live writer notices a lost connection and is back within two ticks.

T = TypeVar("T")
log = structlog.get_logger()


@dataclasses.dataclass(slots=True)
class _Question:
    ask: Callable[[Connection], Awaitable[Any]]
    answer: asyncio.Future[Any]


class Ledger:
    """Implements `Journal`, as an async context manager."""

    def __init__(self, db: Database) -> None:
        self.keep_content = True
        self.on_commit: Callable[[float], None] | None = None
        self.on_foreign: Callable[[Event], None] | None = None
        self._db = db
        self._id = secrets.randbits(62) + 1
        self._appender = Appender(self._id)
        self._connection: Connection | None = None
        self._queue: deque[Entry | _Question] = deque()
        self._queued_bytes = 0
        self._dropped = 0
        self._wake = asyncio.Event()
        self._trouble: str | None = "it is not open"
        self._busy_since: float | None = None
        self._poll_due = False
        self._seen: Snapshot | None = None
        self._standings_pending = 0

    async def __aenter__(self) -> Self:
        await self._connect()
        self._trouble = None
        self._tasks = [asyncio.create_task(self._serve()), asyncio.create_task(self._watch())]
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            deadline = time.monotonic() + FLUSH_DEADLINE_S
            while self._queue and time.monotonic() < deadline:
                await asyncio.sleep(0.005)
        finally:
            self._turn_away("it is closed")
            for task in self._tasks:
                task.cancel()
            self._disconnect()
            await asyncio.wait(self._tasks)
            if lost := sum(isinstance(item, Entry) for item in self._queue) + self._dropped:
                log.error("ledger closed with events unstored", events=lost)

    @property
    def available(self) -> bool:
        return self._trouble is None

    @property
    def queue_depth(self) -> int:
        return len(self._queue)

    def append(self, event: Event) -> None:
        self._enqueue(event, None, last=False)

    async def commit(self, *events: Event) -> bool:
        if not events:
            return self.available
        loop = asyncio.get_running_loop()
        receipt: asyncio.Future[bool] = loop.create_future()
        for number, event in enumerate(events, 1):
            self._enqueue(event, receipt, last=number == len(events))
        if not self.available:
            return False
        timer = loop.call_later(COMMIT_DEADLINE_S, _give_up, receipt)
        try:
            return await receipt
        finally:
            timer.cancel()

    async def holder(self, handles: Sequence[str]) -> Holder | None:
        """None also while the database is down, when no attempt can start anyway."""
        if handles:
            with contextlib.suppress(LedgerError):
                return await self._ask(lambda connection: sql.holder(connection, handles))
        return None

    async def standing(self, queries: Sequence[SpendQuery], starts_since: datetime) -> Standing:
        """Includes exactly those of our own events that were queued before this call.

        From here on, `on_foreign` hears of what other processes add to it.
        """
        self._standings_pending += 1
        try:
            standing, self._seen = await self._ask(
                lambda connection: sql.standing(connection, queries, starts_since)
            )
        finally:
            self._standings_pending -= 1
        return standing

    async def abandoned(self) -> list[list[Event]]:
        """The events of each operation that a dead process left open; none while we are down.

        Where there seem to be any, this waits `ABSENCE_S` for their writer to come back. Only one
        live gateway is given a dead one's work.
        """
        if not self.available:
            return []
        try:
            return [
                events
                for operation in await self._claim_abandoned()
                if (events := await self._history(operation))
                and not any(isinstance(event.data, OperationClosed) for event in events)
            ]
        except LedgerError as error:
            log.warning("cannot look for abandoned operations", cause=str(error))
            return []

    async def _claim_abandoned(self) -> list[str]:
        def absent(connection: Connection) -> Awaitable[set[tuple[int, int]]]:
            return sql.absent_writers(connection, self._id)

        if not (before := await self._ask(absent)):
            return []
        await asyncio.sleep(ABSENCE_S)
        # An absence counts only if our own session lasted through it: Postgres did not restart.
        dead = [writer for _, writer in before & await self._ask(absent)]
        return await self._ask(lambda connection: sql.claim_operations(connection, dead))

    async def _history(self, operation: str) -> list[Event]:
        return [stored.event async for stored in read_events(self._db, operation=operation)]

    def _enqueue(self, event: Event, receipt: asyncio.Future[bool] | None, last: bool) -> None:
        entry = Entry(event, content_of(event.data) if self.keep_content else None, receipt, last)
        if len(self._queue) >= BUFFER_EVENTS_MAX:
            if not self._dropped:
                log.error("ledger buffer is full: dropping new events")
            self._dropped += 1
            entry.settle(False)
            return
        if not self.available and (
            entry.content is None or self._queued_bytes + entry.size > BUFFER_BYTES_MAX
        ):
            # Who was called and what it cost matter more than what was said.
            bare = event.data.model_copy(update=dict.fromkeys(CONTENT_FIELDS[event.data.type]))
            entry.event, entry.content = dataclasses.replace(event, data=bare), None
        self._queue.append(entry)
        self._queued_bytes += entry.size
        self._wake.set()

    async def _ask(self, ask: Callable[[Connection], Awaitable[T]]) -> T:
        if self._trouble is not None:
            raise _unavailable(self._trouble)
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append(_Question(ask, answer))
        self._wake.set()
        return await answer

    async def _serve(self) -> None:
        failures = 0
        # A driver's clean-up can turn a cancellation into another error.
        while not self._tasks[0].cancelling():
            if not (self._queue or self._poll_due or failures):
                self._wake.clear()
                await self._wake.wait()
            self._busy_since = time.monotonic()
            try:
                await self._step()
            except Exception as error:  # Whatever it was, the queue must go on being served.
                self._disconnect()
                failures += 1
                if failures > 1:  # One lost connection is not an outage.
                    self._go_down(describe(error))
                    await asyncio.sleep(TICK_S)
            else:
                failures = 0
                if self._trouble is not None:
                    log.info("ledger is available again", dropped_events=self._dropped)
                    self._trouble, self._dropped = None, 0
            self._busy_since = None

    async def _step(self) -> None:
        connection = self._connection or await self._connect()
        if self._poll_due or not self._queue:
            await self._poll(connection)
            self._poll_due = False
        if not self._queue:
            return
        if isinstance(question := self._queue[0], _Question):
            await _answer(connection, question)
            self._queue.popleft()
        else:
            await self._write(connection, self._next_batch())

    def _next_batch(self) -> list[Entry]:
        batch, size = list[Entry](), 0
        for item in self._queue:
            if isinstance(item, _Question) or len(batch) == BATCH_EVENTS_MAX:
                break
            size += item.size
            if batch and size > BATCH_BYTES_MAX:
                break
            batch.append(item)
        return batch

    async def _write(self, connection: Connection, batch: list[Entry]) -> None:
        started = time.monotonic()
        try:
            await self._appender.store(connection, batch)
        except REFUSALS as error:
            if len(batch) > 1:
                await self._write(connection, batch[: len(batch) // 2])
                await self._write(connection, batch[len(batch) // 2 :])
                return
            event = batch[0].event
            # The error's own words may quote the event.
            cause = type(error).__name__
            log.error("event refused", type=event.data.type, operation=event.stream, cause=cause)
            self._retire(batch, stored=False)
        else:
            self._retire(batch, stored=True)
            _notify(self.on_commit, time.monotonic() - started)

    def _retire(self, batch: list[Entry], stored: bool) -> None:
        for entry in batch:
            self._queue.popleft()
            self._queued_bytes -= entry.size
            entry.settle(stored)

    async def _poll(self, connection: Connection) -> None:
        """Passes on other processes' events, and is the heartbeat of an idle ledger."""
        since, until = self._seen, await snapshot(connection)
        if since is None or self._standings_pending:
            return
        events = await sql.foreign_events(connection, self._id, since, until)
        if self._seen is since and not self._standings_pending:
            self._seen = until
            for event in events:
                _notify(self.on_foreign, event)

    async def _watch(self) -> None:
        # Counting ticks, not seconds, keeps a suspended process from blaming the database.
        step, ticks = None, 0
        while True:
            await asyncio.sleep(TICK_S)
            ticks = ticks + 1 if self._busy_since is not None and self._busy_since == step else 0
            step = self._busy_since
            if ticks * TICK_S >= STALLED_AFTER_S:
                self._go_down("the database does not answer")
            if ticks * TICK_S >= RECONNECT_AFTER_S:
                self._disconnect()
            self._poll_due = True
            self._wake.set()

    async def _connect(self) -> Connection:
        try:
            connection = await self._db.connect()
        except LedgerError:
            await self._db.revive()
            connection = await self._db.connect()
        try:
            await sql.announce(connection, self._id)
        except DATABASE_ERRORS as error:
            connection.terminate()
            raise _unavailable(describe(error)) from error
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None

    def _go_down(self, cause: str) -> None:
        if self.available:
            log.error("ledger is unavailable", cause=cause)
            self._turn_away(cause)

    def _turn_away(self, cause: str) -> None:
        self._trouble = cause
        for item in self._queue:
            if isinstance(item, Entry):
                item.settle(False)
            elif not item.answer.done():
                item.answer.set_exception(_unavailable(cause))


async def _answer(connection: Connection, question: _Question) -> None:
    if question.answer.done():
        return
    try:
        result = await question.ask(connection)
    except Exception as error:
        if connection.is_closed():
            raise
        if not question.answer.done():
            question.answer.set_exception(_unavailable(describe(error)))
    else:
        if not question.answer.done():
            question.answer.set_result(result)


def _unavailable(cause: str) -> LedgerError:
    return LedgerError(f"the ledger is unavailable: {cause}")


def _give_up(receipt: asyncio.Future[bool]) -> None:
    if not receipt.done():
        receipt.set_result(False)


def _notify(callback: Callable[[T], None] | None, value: T) -> None:
    if callback is not None:
        try:
            callback(value)
        except Exception:
            log.exception("a ledger callback failed")
