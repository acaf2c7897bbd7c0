"""Reads the files that instruct the agent."""

from pathlib import Path

from gateway.agent.confinement import read_bytes
from gateway.agent.workplace import Workplace
from ledger.errors import UserError

FILE_BYTES_MAX = 32 << 20


def read_instructions(place: Workplace, file: Path) -> str | None:
    """None if there is no such file. Raises UserError with the cause alone."""
    try:
        raw = read_bytes(place, file, FILE_BYTES_MAX + 1)
        if len(raw) > FILE_BYTES_MAX:
            raise UserError(f"it is larger than {FILE_BYTES_MAX >> 20} MiB")
        return raw.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UserError(f"it cannot be read: {error.strerror}") from error
    except UnicodeDecodeError:
        raise UserError("it is not UTF-8; save it as UTF-8") from None
