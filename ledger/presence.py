"""What gateways are doing at this moment."""

from ledger.database import Database
from ledger.events import ConfigLoaded
from ledger.reader import COLUMNS, event_from

# A live writer holds an advisory lock on its id, which pg_locks shows in two halves.
_LIVE_WRITERS = """
    SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ShareLock' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


async def running_config(db: Database) -> ConfigLoaded | None:
    """The config that a running gateway loaded last, if one is running."""
    async with db.connection() as connection:
        row = await connection.fetchrow(
            f"WITH loaded AS MATERIALIZED (SELECT {COLUMNS} FROM events "
            f"WHERE type = 'config_loaded' AND writer IN ({_LIVE_WRITERS})) "
            "SELECT * FROM loaded ORDER BY position DESC LIMIT 1"
        )
    data = row and event_from(row).data
    return data if isinstance(data, ConfigLoaded) else None


async def running_attempts(db: Database) -> dict[str, int]:
    """By provider."""
    async with db.connection() as connection:
        rows = await connection.fetch(
            "SELECT provider, count(*) FROM operations o JOIN attempts a ON a.operation = o.id "
            f"WHERE o.outcome IS NULL AND a.outcome IS NULL AND o.writer IN ({_LIVE_WRITERS}) "
            "GROUP BY provider"
        )
    return {row[0]: row[1] for row in rows}
