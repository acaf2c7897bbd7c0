"""The tables of `show`: recent sessions, and who burned what."""

from collections.abc import Sequence
from decimal import Decimal
from zoneinfo import ZoneInfo

import click

from gateway.cli.tables import print_table
from gateway.figures import money, short, tokens
from replay.audit import Burn, Summary


def print_sessions(sessions: Sequence[Summary], zone: ZoneInfo) -> None:
    rows = [
        [
            short(s.name),
            # Work that names no task is filed under its session, and so is each sub-agent's.
            "-" if s.name in s.tasks else ", ".join(s.tasks),
            f"{s.last_at.astimezone(zone):%Y-%m-%d %H:%M}",
            *(f"{n:,}" for n in (s.operations, s.rescued_operations, s.failed_operations)),
            _cost(s.burned),
        ]
        for s in sessions
    ]
    headings = ["Session", "Task", f"Last, {sessions[0].last_at.astimezone(zone):%Z}"]
    print_table([*headings, "Ops", "Rescued", "Failed", "Cost"], rows, text_columns=2)
    _print_marks([burn for session in sessions for burn in session.burned])


def print_burned(burned: Sequence[Burn]) -> None:
    print_table(
        ["Model", "Attempts", "Failed", "Input", "Cache", "Output", "Cost"],
        [[f"{burn.provider}/{burn.model}".removesuffix("/"), *_figures([burn])] for burn in burned],
        text_columns=1,
        footer=["Total", *_figures(burned)] if len(burned) > 1 else None,
    )
    if wasted := sum(burn.failed_cost_usd for burn in burned):
        share = wasted / sum(burn.cost_usd for burn in burned)
        figure = f"{share:.0%}" if share >= Decimal("0.01") else "Under 1%"
        click.echo(f"{figure} of the cost went on failed attempts.")
    _print_marks(burned)


def _figures(burned: Sequence[Burn]) -> list[str]:
    estimated = any(burn.estimated_attempts for burn in burned)
    buckets = (
        sum(burn.input_tokens for burn in burned),
        sum(burn.cache_read_tokens + burn.cache_write_tokens for burn in burned),
        sum(burn.output_tokens for burn in burned),
    )
    return [
        f"{sum(burn.attempts for burn in burned):,}",
        f"{sum(burn.failed_attempts for burn in burned):,}",
        *(tokens(number, estimated=estimated) for number in buckets),
        _cost(burned),
    ]


def _cost(burned: Sequence[Burn]) -> str:
    return money(
        sum((burn.cost_usd for burn in burned), Decimal(0)),
        estimated=any(burn.estimated_attempts for burn in burned),
        unpriced=any(burn.unpriced_attempts for burn in burned),
    )


def _print_marks(burned: Sequence[Burn]) -> None:
    if any(burn.estimated_attempts for burn in burned):
        click.echo("~ includes estimated usage.")
    if any(burn.unpriced_attempts for burn in burned):
        click.echo("? includes attempts with no known price: see [prices] in tallygate.toml.")
