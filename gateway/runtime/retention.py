"""Prunes content that is older than `[ledger] retain_days`, in a running gateway."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from gateway.runtime.logs import log
from ledger.database import Database
from ledger.errors import LedgerError
from ledger.prune import Selection, prune

LOOK_INTERVAL_S = 2
PRUNE_INTERVAL_S = 6 * 3600
RETRY_INTERVAL_S = 60


def retained_since(days: int) -> datetime:
    now = datetime.now(UTC)
    return now - timedelta(days=min(days, now.toordinal() - 2))  # No date is before the year 1.


async def enforce_retention(db: Database, retain_days: Callable[[], int | None]) -> None:
    """Prunes at the start, when the setting changes, and at intervals."""
    applied, due = None, 0.0
    while True:
        days = retain_days()
        # The wall clock, unlike a monotonic one, runs on while a laptop sleeps.
        if days is not None and (days != applied or time.time() >= due):
            applied, due = days, time.time() + RETRY_INTERVAL_S
            try:
                pruned = await prune(db, Selection(retained_since(days)))
            except LedgerError as error:
                log.warning("pruning put off", reason=str(error))
            except Exception:
                log.exception("pruning failed")
            else:
                due = time.time() + PRUNE_INTERVAL_S
                if pruned.bytes:
                    log.info("old content pruned", events=pruned.events, bytes=pruned.bytes)
        await asyncio.sleep(LOOK_INTERVAL_S)
