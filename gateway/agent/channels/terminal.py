"""The terminal: answers go to stdout, and all else to stderr."""

import contextlib
import sys
from dataclasses import dataclass, field

import click

from gateway.agent.channel import (
    Drafted,
    Ended,
    Event,
    Heard,
    Notice,
    Said,
    ToolEnded,
    ToolStarted,
)
from gateway.printable import printable, printable_lines

ERROR_CHARS_MAX = 200


@dataclass(eq=False)
class Terminal:
    prints_answers: bool = True
    problem: str | None = None  # why the last run that failed did
    _draft: list[str] = field(default_factory=list)

    @property
    def latest(self) -> str:
        """The model's last message, or as much of it as there is."""
        return "".join(self._draft)

    def tell(self, event: Event) -> None:
        with contextlib.suppress(OSError):  # a reader that has left must not end the work
            self._tell(event)

    def _tell(self, event: Event) -> None:
        match event:
            case Heard():
                self._draft.clear()
            case Drafted(text):
                self._draft.append(text)
            case Said(text) if self.prints_answers:
                shown = printable_lines(text) + "\n" if sys.stdout.isatty() else text
                print(shown, flush=True)
            case ToolStarted(_, summary):
                self._draft.clear()
                remark(f"• {printable(summary)}")
            case ToolEnded(result, failed=True):
                remark("  " + result.strip().rpartition("\n")[2][:ERROR_CHARS_MAX], "yellow")
            case Notice(text):
                remark(text)
            case Ended(str(problem)):
                self.problem = problem
                remark(problem, "red")


def remark(text: str, colour: str = "bright_black") -> None:
    shown = printable_lines(text)
    # Not `click.echo`, which keeps the stream that it first met, from before the prompt's.
    shown = click.style(shown, colour) if sys.stderr.isatty() else shown
    print(shown, file=sys.stderr, flush=True)
