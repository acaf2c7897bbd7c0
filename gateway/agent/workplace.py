"""Where a session works."""

from dataclasses import dataclass
from pathlib import Path

MAIN = "main"  # the session that is used where none is named


def private_folder(home: Path) -> Path:
    """Holds all that the agent keeps for itself. Make it with mode 0700."""
    return home / "agents"


@dataclass(frozen=True, slots=True)
class Workplace:
    root: Path  # absolute, and free of symlinks
    sandboxed: bool
