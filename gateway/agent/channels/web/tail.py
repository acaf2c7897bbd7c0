"""Follows the end of a transcript, whichever process writes it."""

import codecs
import os
from pathlib import Path

from pydantic import ValidationError

from gateway.agent.entries import ENTRY, Entry

BYTES_MAX = 4 << 20


class Tail:
    def __init__(self, file: Path) -> None:
        self.file, self.partial = file, False
        self._offset = 0

    def is_stale(self, file: Path) -> bool:
        """After a clear, or once the file has been cut or removed by hand."""
        return file != self.file or _size(file) < self._offset

    def read(self) -> list[Entry]:
        """What is new. A bad line is passed over: it is a run that refuses it, and says why."""
        try:
            with self.file.open("rb") as stream:
                start = max(self._offset, os.fstat(stream.fileno()).st_size - BYTES_MAX)
                stream.seek(start)
                content = stream.read(BYTES_MAX)
        except OSError:
            return []
        self.partial |= start > self._offset
        lines = content.split(b"\n")
        entries = [_entry(line) for line in lines]
        # The last may be half written, or torn and about to be cut off.
        self._offset = start + len(content) - (0 if entries[-1] else len(lines[-1]))
        return [entry for entry in entries if entry]


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _entry(line: bytes) -> Entry | None:
    try:
        return ENTRY.validate_json(line.removeprefix(codecs.BOM_UTF8))
    except ValidationError:
        return None
