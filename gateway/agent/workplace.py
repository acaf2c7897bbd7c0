"""Where a session works."""

from dataclasses import dataclass
from pathlib import Path

MAIN = "main"  # the session that is used where none is named


@dataclass(frozen=True, slots=True)
class Workplace:
    root: Path  # absolute, and free of symlinks
    sandboxed: bool
