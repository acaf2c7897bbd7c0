"""`tallygate ledger`: the record itself."""

import json
from contextlib import aclosing
from typing import TYPE_CHECKING

import click

from gateway.cli.reading import with_database

if TYPE_CHECKING:
    from ledger.database import Database


@click.group("ledger")
def command() -> None:
    """Read the record of every operation."""


@command.command()
@click.option("--task", help="Only this task's events.")
@click.option("--session", help="Only this session's events.")
@click.option("--operation", metavar="ID", help="Only this operation's events.")
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "json"]), default="jsonl", show_default=True
)
def events(task: str | None, session: str | None, operation: str | None, form: str) -> None:
    """Print events, oldest first, with prompts and answers in place."""
    from ledger.reader import as_json, read_events

    async def print_events(db: "Database") -> None:
        before = "["
        found = read_events(db, task=task, session=session, operation=operation)
        async with aclosing(found):
            async for stored in found:
                line = json.dumps(as_json(stored))  # ASCII, so nothing in it can drive a terminal
                click.echo(before + line if form == "json" else line)
                before = ","
        if form == "json":
            click.echo("[]" if before == "[" else "]")

    with_database(print_events)
