"""The `read` tool."""

import os
from collections.abc import Callable
from itertools import islice
from typing import BinaryIO

from gateway.agent.confinement import opened_file, opened_folder, resolve
from gateway.agent.tools.arguments import Read
from gateway.agent.tools.outcome import Refusal, concerning
from gateway.agent.tools.text import BOM
from gateway.agent.workplace import Workplace

BLOCK_BYTES = 1 << 16
SKIPPED_BYTES_MAX = 1 << 28
NAMES_MAX = 200
NOTE_CHARS = 120  # the room for a last line that says how to read on


def read(place: Workplace, call: Read, chars_max: int, mask: Callable[[str], str]) -> str:
    with concerning(call.path):
        try:
            with opened_file(place, call.path) as file:
                if b"\0" in file.read(BLOCK_BYTES):
                    size = os.fstat(file.fileno()).st_size
                    raise Refusal(f"is a binary file of {size:,} bytes, not UTF-8 text.")
                file.seek(0)
                return _page(file, max(call.offset, 1), call.limit, chars_max - NOTE_CHARS, mask)
        except IsADirectoryError:
            raise Refusal(f"is a folder, not a file. {_listing(place, call.path)}") from None


def _page(file: BinaryIO, first: int, lines_max: int, room: int, mask: Callable[[str], str]) -> str:
    passed = _skip(file, first - 1)
    # No character takes more than four bytes, so this is all that fits, and any key at its end.
    text = mask(file.read(4 * (room + 2) + BLOCK_BYTES).decode(errors="replace"))
    if first == 1:
        text = text.removeprefix(BOM)
    if not text:
        if first == 1:
            return "[The file is empty.]"
        raise Refusal(f"offset {first} is past its last line, {passed}.")
    lines = text[:room].split("\n")[:-1][:lines_max]
    if len(text) <= room and len(lines) < lines_max:
        return text
    if not lines:
        note = f"Line {first} is cut short; only a command can show the rest"
        return f"{text[:room]}\n[{note}. Any next line is at offset={first + 1}.]"
    shown, after = "\n".join(lines) + "\n", first + len(lines)
    if shown == text:
        return text
    return f"{shown}[Lines {first} to {after - 1}. Read on with offset={after}.]"


def _skip(file: BinaryIO, lines: int) -> int:
    """Returns how many lines were passed, which is fewer where the file ends."""
    passed, unfinished = 0, False
    while passed < lines and (block := file.read(BLOCK_BYTES)):
        if passed + block.count(b"\n") >= lines:
            file.seek(-len(block.split(b"\n", lines - passed)[-1]), os.SEEK_CUR)
            return lines
        if file.tell() > SKIPPED_BYTES_MAX:
            raise Refusal(f"that offset is over {SKIPPED_BYTES_MAX >> 20} MiB in; use a command.")
        passed, unfinished = passed + block.count(b"\n"), not block.endswith(b"\n")
    return passed + unfinished


def _listing(place: Workplace, path: str) -> str:
    with opened_folder(place, resolve(place, path)) as folder:
        descriptor = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        with os.scandir(descriptor) as entries:
            names = sorted(
                entry.name + "/" * entry.is_dir(follow_symlinks=False)
                for entry in islice(entries, NAMES_MAX + 1)
            )
    finally:
        os.close(descriptor)
    if not names:
        return "It is empty."
    heading = "Among other things, it holds:" if len(names) > NAMES_MAX else "It holds:"
    return "\n".join([heading, *names[:NAMES_MAX]])
