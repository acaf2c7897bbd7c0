"""Resuming from a transaction snapshot, since position is not commit order."""

from ledger.database import Connection

# A pg_snapshot as asyncpg gives it: (xmin, xmax, the transactions then in progress)
Snapshot = tuple[int, int, tuple[int, ...]]

# A row restored from a dump has another cluster's xid, unlike its xmin.
RESTORED = "xid::xid <> events.xmin"
# The events that an old snapshot could not see and a new one can. `between` gives $1 to $4.
COMMITTED_BETWEEN = (
    f"(xid >= $1 AND xid < $2 OR xid = ANY ($3)) AND xid <> ALL ($4) AND NOT {RESTORED}"
)


async def snapshot(connection: Connection) -> Snapshot:
    found: Snapshot = await connection.fetchval("SELECT pg_current_snapshot()")
    return found


def between(since: Snapshot, until: Snapshot) -> list[object]:
    return [since[1], until[1], since[2], until[2]]
