"""`tallygate report`: who burned what."""

import json
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, get_args

import click

from gateway.cli.periods import parse_moment, parse_zone
from gateway.cli.reading import with_database
from ledger.errors import UserError
from ledger.events import Kind

if TYPE_CHECKING:
    from replay.report import Query, Report, Sums

FIGURES = [
    "Ops",
    "Attempts",
    "Failed",
    "Input",
    "Cache\nread",
    "Cache\nwrite",
    "Output",
    "Cost\nUSD",
    "On\nfailed",
]
SMALLEST_SHOWN = Decimal("0.0001")


@click.command("report")
@click.option(
    "--by",
    multiple=True,
    default=["task,provider"],
    show_default=True,
    metavar="NAMES",
    help="Group by any of task, session, client, provider, model, key, day, month and kind.",
)
@click.option("--task", multiple=True, help="Only this task. Every filter can be repeated.")
@click.option("--session", multiple=True, help="Only this session.")
@click.option("--client", multiple=True, help="Only this client.")
@click.option("--provider", multiple=True, help="Only this provider.")
@click.option("--model", multiple=True, help="Only this model, as its provider names it.")
@click.option(
    "--key",
    multiple=True,
    type=click.IntRange(1, 2**31 - 1),
    metavar="NUMBER",
    help="Only this key.",
)
@click.option(
    "--day",
    multiple=True,
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Only this day.",
)
@click.option(
    "--month",
    multiple=True,
    type=click.DateTime(["%Y-%m"]),
    metavar="YYYY-MM",
    help="Only this month.",
)
@click.option(
    "--kind",
    multiple=True,
    type=click.Choice(get_args(Kind)),
    metavar="KIND",
    help="Only attempts that failed in this way, such as rate_limit.",
)
@click.option(
    "--since", metavar="TIME", help="From 2026-01, 2026-01-31, 2026-01-31T09:00 or 7d (ago)."
)
@click.option("--until", metavar="TIME", help="Up to, but not including, this time.")
@click.option(
    "--tz",
    default="UTC",
    show_default=True,
    metavar="ZONE",
    help="The zone of days, months and times.",
)
@click.option(
    "--format", "form", type=click.Choice(["table", "json"]), default="table", show_default=True
)
def command(
    by: tuple[str, ...],
    day: tuple[datetime, ...],
    month: tuple[datetime, ...],
    since: str | None,
    until: str | None,
    tz: str,
    form: str,
    **only: Any,
) -> None:
    """Show the tokens and money that attempts used."""
    from replay.report import Query, read_report

    zone = parse_zone(tz)
    only["day"] = [f"{moment:%Y-%m-%d}" for moment in day]
    only["month"] = [f"{moment:%Y-%m}" for moment in month]
    query = Query(
        _grouping(by),
        only,
        None if since is None else parse_moment("--since", since, zone),
        None if until is None else parse_moment("--until", until, zone),
        zone,
    )
    if query.since and query.until and query.since >= query.until:
        raise UserError("--until is exclusive, so it must be later than --since")
    report = with_database(lambda db: read_report(db, query))
    if form == "json":
        click.echo(json.dumps([row.as_json() for row in report.rows], indent=2))
    elif report.rows:
        print_report(query, report)
    else:
        click.echo("No attempts match.", err=True)


def print_report(query: "Query", report: "Report") -> None:
    from gateway.cli.tables import print_table

    rows = [
        [*("-" if key is None else str(key) for key in row.group.values()), *_figures(row.sums)]
        for row in report.rows
    ]
    print_table(
        [*(name.capitalize() for name in query.by), *FIGURES],
        rows,
        text_columns=len(query.by),
        footer=["Total", *[""] * (len(query.by) - 1), *_figures(report.total)],
    )
    for note in _notes(query, report.total):
        click.echo(note)


def _grouping(lists: tuple[str, ...]) -> list[str]:
    from replay.report import DIMENSIONS

    names = ",".join(lists).lower().replace(",", " ").split()
    for name in names or [""]:
        if name not in DIMENSIONS:
            raise UserError(f"--by: cannot group by {name!r}; use any of {', '.join(DIMENSIONS)}")
    return list(dict.fromkeys(names))


def _figures(sums: "Sums") -> list[str]:
    about = "~" if sums.estimated_attempts else ""
    counts = (sums.operations, sums.attempts, sums.failed_attempts)
    tokens = (
        sums.input_tokens,
        sums.cache_read_tokens,
        sums.cache_write_tokens,
        sums.output_tokens,
    )
    if sums.unpriced_attempts and not sums.cost_usd:
        cost = "?"
    else:
        cost = (about if sums.cost_usd else "") + _dollars(sums.cost_usd)
        cost += "+?" if sums.unpriced_attempts else ""
    return [
        *(f"{count:,}" for count in counts),
        *(f"{about}{count:,}" if count else "0" for count in tokens),
        cost,
        f"{sums.failed_cost_usd / sums.cost_usd:.0%}" if sums.cost_usd else "-",
    ]


def _dollars(amount: Decimal) -> str:
    return f"<{SMALLEST_SHOWN}" if 0 < amount < SMALLEST_SHOWN else f"{amount:,.4f}"


def _notes(query: "Query", total: "Sums") -> list[str]:
    notes = []
    if total.estimated_attempts:
        notes.append(f"~ usage is estimated for {total.estimated_attempts:,} of the attempts.")
    if total.unpriced_attempts:
        notes.append(
            f"? no price is known for {total.unpriced_attempts:,} of the attempts: "
            "see [prices] in tallygate.toml."
        )
    if {"day", "month"} & set(query.by):
        notes.append(f"Dates are in {query.zone.key}.")
    return notes
