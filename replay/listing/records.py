"""A whole list as records, for a file: what each line is, then the report's figures."""

from typing import Any

from sqlalchemy import ColumnElement, Select, Text, and_, cast, func, select

from ledger.schema import operations
from replay.history import SubjectKind
from replay.listing.conditions import KEYS, of_operations
from replay.listing.pages import operation_counts
from replay.report import FIGURES, Query, Snapshot
from replay.sieve import RUNNING


def records(snapshot: Snapshot, kind: SubjectKind, query: Query) -> Select[Any]:
    """`operations` counts those with an ended attempt, as a report does."""
    o, keys = operations.c, KEYS[kind]
    if kind == "operation":
        described = select(
            o.id.label("operation"),
            o.opened_at,
            o.closed_at,
            *(o[name] for name in ("task", "session", "agent", "client", "requested_model")),
            func.coalesce(o.outcome, RUNNING).label("outcome"),
            o.kind,
            cast(o.rescued, Text).label("rescued"),
        )
    else:
        groups = [o[name] for name in keys]
        times = func.min(o.opened_at).label("first_at"), func.max(o.opened_at).label("last_at")
        described = select(*groups, *times, *operation_counts(operations)).group_by(*groups)
    lines = described.where(*of_operations(query, operations)).subquery()
    sums = snapshot.summed(keys).subquery()
    figures: list[ColumnElement[Any]] = [
        func.coalesce(sums.c[name], 0).label(name) for name in FIGURES
    ]
    latest = lines.c["opened_at" if kind == "operation" else "last_at"]
    return (
        select(*(cast(c, Text).label(c.name) if c.name in keys else c for c in lines.c), *figures)
        .select_from(lines.outerjoin(sums, and_(*(lines.c[key] == sums.c[key] for key in keys))))
        .order_by(latest.desc(), *(lines.c[key].desc() for key in keys))
    )
