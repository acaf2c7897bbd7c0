"""Reads the operations that a dead gateway left open."""

import structlog

from ledger.database import Connection, Database
from ledger.errors import LedgerError
from ledger.events import Event, OperationClosed
from ledger.reader import select_events


async def read_unclosed(db: Database, operations: list[str]) -> list[list[Event]]:
    """Each one's events. Only prefixes have their content, which the estimate of a bill needs."""
    histories = []
    # A connection remembers the columns of its cursor, so each shape needs one of its own.
    async with db.connection() as bare, db.connection() as full:
        for operation in operations:
            try:
                events = await _read(bare, operation, prefixes=False)
                events += await _read(full, operation, prefixes=True)
            except LedgerError as error:  # One that cannot be read must not keep the rest open.
                log = structlog.get_logger()
                log.warning("abandoned operation unreadable", operation=operation, cause=str(error))
                continue
            if events and not any(isinstance(event.data, OperationClosed) for event in events):
                histories.append(sorted(events, key=lambda event: event.sequence))
    return histories


async def _read(connection: Connection, operation: str, *, prefixes: bool) -> list[Event]:
    condition = "stream = $1 AND (type = 'prefix_delivered') = $2"
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        found = select_events(connection, condition, [operation, prefixes], content=prefixes)
        return [stored.event async for stored in found]
