"""Usage and cost, summed from the `attempts` projection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.exc import DBAPIError

from ledger.codec import clean
from ledger.database import DATABASE_ERRORS, Database, describe
from ledger.errors import LedgerError
from ledger.schema import attempts

Key = str | int | None

# Days and months follow the transaction's time zone, which `read_report` sets.
DIMENSIONS: dict[str, ColumnElement[Any]] = {
    "task": attempts.c.task,
    "session": attempts.c.session,
    "client": attempts.c.client,
    "provider": attempts.c.provider,
    "model": attempts.c.model,
    "key": attempts.c.key,
    "day": func.to_char(attempts.c.started_at, "YYYY-MM-DD"),
    "month": func.to_char(attempts.c.started_at, "YYYY-MM"),
    "kind": attempts.c.kind,
}
_CALENDAR = ("day", "month")


@dataclass(frozen=True, slots=True)
class Query:
    by: Sequence[str] = ()
    only: Mapping[str, Sequence[str | int]] = field(default_factory=dict)  # any of each's values
    since: datetime | None = None
    until: datetime | None = None  # exclusive
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))


@dataclass(frozen=True, slots=True)
class Sums:
    operations: int
    attempts: int
    failed_attempts: int
    estimated_attempts: int
    unpriced_attempts: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: Decimal  # of the attempts that have a price
    failed_cost_usd: Decimal


@dataclass(frozen=True, slots=True)
class Row:
    group: dict[str, Key]
    sums: Sums

    def as_json(self) -> dict[str, Key]:
        values = {column.name: getattr(self.sums, column.name) for column in fields(Sums)}
        return self.group | {
            name: f"{value.normalize():f}" if isinstance(value, Decimal) else value
            for name, value in values.items()
        }


@dataclass(frozen=True, slots=True)
class Report:
    rows: list[Row]
    total: Sums  # counts an operation once, however many rows it is in


async def read_report(db: Database, query: Query) -> Report:
    """Rows come in calendar order, if they have one, and then the dearest first."""
    try:
        async with db.engine.connect() as connection:
            await connection.execution_options(isolation_level="REPEATABLE READ")
            await connection.execute(select(func.set_config("TimeZone", query.zone.key, True)))
            grouped = (await connection.execute(_grouped(query))).all()
            total = (await connection.execute(_summed(query))).one()
    except DBAPIError as error:
        raise LedgerError(f"cannot read the ledger: {describe(error.orig or error)}") from error
    except DATABASE_ERRORS as error:
        raise LedgerError(f"cannot read the ledger: {describe(error)}") from error
    count = len(fields(Sums))
    rows = [
        Row(dict(zip(query.by, values[count:], strict=True)), _sums(values[:count]))
        for values in grouped
    ]
    return Report(rows, _sums(total))


def conditions(query: Query) -> list[ColumnElement[bool]]:
    """An attempt counts once it has ended, at the time when it started."""
    found: list[ColumnElement[bool]] = [attempts.c.outcome.is_not(None)]
    for name, values in query.only.items():
        if values:
            stored = [clean(value) if isinstance(value, str) else value for value in values]
            found.append(DIMENSIONS[name].in_(stored))
    if query.since is not None:
        found.append(attempts.c.started_at >= query.since)
    if query.until is not None:
        found.append(attempts.c.started_at < query.until)
    return found


def _summed(query: Query) -> Select[Any]:
    """The columns of `Sums`, in its order."""
    a = attempts.c
    failed = a.outcome == "failed"
    amounts = [
        func.sum(a.input_tokens),
        func.sum(a.cache_read_tokens),
        func.sum(a.cache_write_tokens),
        func.sum(a.output_tokens),
        func.sum(a.cost_usd),
        func.sum(a.cost_usd).filter(failed),
    ]
    columns: list[ColumnElement[Any]] = [
        func.count(a.operation.distinct()),
        func.count(),
        func.count().filter(failed),
        func.count().filter(a.usage_source == "estimated"),
        func.count().filter(a.cost_usd.is_(None)),
        *(func.coalesce(amount, 0) for amount in amounts),
    ]
    return select(*columns).where(*conditions(query))


def _grouped(query: Query) -> Select[Any]:
    keys = [DIMENSIONS[name].label(name) for name in query.by]
    calendar = [key for key in keys if key.name in _CALENDAR]
    return (
        _summed(query)
        .add_columns(*keys)
        .group_by(*keys)
        .having(func.count() > 0)
        .order_by(*calendar, func.sum(attempts.c.cost_usd).desc().nulls_last(), *keys)
    )


def _sums(values: Sequence[Any]) -> Sums:
    typed: list[Any] = [*map(int, values[:-2]), *map(Decimal, values[-2:])]
    return Sums(*typed)
