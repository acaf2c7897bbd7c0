"""Which operations and sessions a query selects."""

from sqlalchemy import FromClause, exists, func, literal_column, or_, select, true

from ledger.codec import clean
from ledger.schema import INDEXED_CHARACTERS, attempts, operations, spend
from replay.history import SubjectKind
from replay.report import Query
from replay.sieve import Condition

# What tells lines apart, by its name in `attempts`. A session has a line for each of its tasks.
KEYS: dict[SubjectKind, tuple[str, ...]] = {
    "task": ("task",),
    "session": ("session", "task"),
    "operation": ("operation",),
}


def of_operations(query: Query, o: FromClause) -> list[Condition]:
    """An operation is in a period if it was running at some time in it."""
    found = [*named(query, o, "task", "session", "client"), *query.sieve.on_operations(o)]
    if query.since:
        found.append(or_(o.c.closed_at.is_(None), o.c.closed_at >= query.since))
    if query.until:
        found.append(o.c.opened_at < query.until)
    a = attempts.alias()
    if called := named(query, a, "provider", "model"):
        found.append(probe(a.c.operation == o.c.id, *called, outer=o))
    return found


def of_sessions(query: Query, s: FromClause) -> list[Condition]:
    """With `index_checks`, rules out nearly every session that has no such operation."""
    found = [*named(query, s, "task", "session"), *query.sieve.on_sessions(s)]
    if query.until:
        found.append(s.c.first_at < query.until)
    if called := named(query, spend, "provider", "model"):
        o = operations.alias()
        billed, unbilled = (
            select(spend.c.task).where(*called),
            select(o.c.task).where(o.c.outcome.is_(None)),
        )
        found.append(or_(s.c.task.in_(billed), s.c.task.in_(unbilled)))
    return found


def index_checks(query: Query, s: FromClause) -> list[Condition]:
    """Whether the session has used the client, provider and model at all."""
    found = []
    for table, names in (operations.alias(), ["client"]), (attempts.alias(), ["provider", "model"]):
        if indexed := [_indexed(query, table, name) for name in names if query.only.get(name)]:
            found.append(probe(table.c.session == s.c.session, *indexed, outer=s))
    return found


def named(query: Query, table: FromClause, *names: str) -> list[Condition]:
    return [table.c[name].in_(_values(query, name)) for name in names if query.only.get(name)]


def probe(*conditions: Condition, outer: FromClause) -> Condition:
    """An EXISTS that is asked row by row: the OFFSET keeps the planner from reading it all."""
    found = select(true()).where(*conditions).correlate(outer)
    return exists(found.offset(literal_column("0")))


def _indexed(query: Query, table: FromClause, name: str) -> Condition:
    cut = func.left(table.c[name], literal_column(str(INDEXED_CHARACTERS)))
    return cut.in_([value[:INDEXED_CHARACTERS] for value in _values(query, name)])


def _values(query: Query, name: str) -> list[str]:
    return [clean(str(value)) for value in query.only[name]]
