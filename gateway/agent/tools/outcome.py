"""How a tool call ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outcome:
    text: str
    failed: bool = False


class Refusal(Exception):
    """A call that cannot be carried out. Its text tells the model how to put it right."""


@contextmanager
def concerning(path: object) -> Iterator[None]:
    """Turns what goes wrong with a file into a refusal that names it."""
    try:
        yield
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror or error}.") from error
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from refusal
