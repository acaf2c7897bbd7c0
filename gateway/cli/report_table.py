"""The report as a table for people."""

from decimal import Decimal

import click

from gateway.cli.tables import print_table
from replay.report import Query, Report, Row, Sums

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
QUOTA = ["Provider", "Billing", "Attempts", "Failed", "Tokens"]
SMALLEST_SHOWN = Decimal("0.0001")


def print_report(query: Query, report: Report) -> None:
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
    if report.quota:
        click.echo("\nQuota burned at providers that do not charge by use:")
        print_table(QUOTA, [_quota(row) for row in report.quota], text_columns=2)


def _quota(row: Row) -> list[str]:
    sums = row.sums
    tokens = f"{'~' if sums.estimated_attempts else ''}{sums.tokens:,}"
    return [
        *map(str, row.group.values()),
        f"{sums.attempts:,}",
        f"{sums.failed_attempts:,}",
        tokens,
    ]


def _figures(sums: Sums) -> list[str]:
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
        _share(sums.failed_share),
    ]


def _share(share: Decimal | None) -> str:
    if share is None:
        return "-"
    return "<1%" if 0 < share < Decimal("0.01") else f"{share:.0%}"


def _dollars(amount: Decimal) -> str:
    return f"<{SMALLEST_SHOWN}" if 0 < amount < SMALLEST_SHOWN else f"{amount:,.4f}"


def _notes(query: Query, total: Sums) -> list[str]:
    notes = []
    if total.estimated_attempts:
        notes.append(f"~ usage is estimated for {total.estimated_attempts:,} of the attempts.")
    if total.unpriced_attempts:
        notes.append(
            f"? no price is known for {total.unpriced_attempts:,} of the attempts: "
            "see [prices] in tallygate.toml."
        )
    if query.reprice:
        notes.append("Costs are at today's prices. The ledger keeps what was billed.")
    if {"day", "month"} & set(query.by):
        notes.append(f"Dates are in {query.zone.key}.")
    return notes
