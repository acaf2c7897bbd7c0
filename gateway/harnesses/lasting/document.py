"""One settings file's text, and changes to it that leave the rest as it is. No I/O."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import Item
from gateway.harnesses.lasting.formats import dotenv, jsonc, toml, yaml
from gateway.harnesses.lasting.tree import (
    ABSENT,
    Address,
    Position,
    changed,
    follow,
    holds,
    nested,
    spell,
    value_at,
)
from ledger.errors import UserError

_FORMATS = {"json": jsonc, "toml": toml, "yaml": yaml, "dotenv": dotenv}
_BOM = "\ufeff"


class Document:
    def __init__(self, file: Path, form: str, text: str) -> None:
        self._file, self._form = file, form
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        self._text = text.removeprefix(_BOM).replace(self._newline, "\n")
        try:
            self.data: Any = _FORMATS[form].read(self._text)
        except (ValueError, RecursionError) as error:
            raise self._refusal(f"not valid {form.upper()} ({error})") from error

    @property
    def text(self) -> str:
        return self._bom + self._text.replace("\n", self._newline)

    def put(self, address: Address, value: Any) -> None:
        if isinstance(item := address[-1], Item):
            value = {item.key: item.value, **value}
        position, node = follow(self.data, address)
        rest = address[len(position) :]
        if not rest:
            if node != value:
                self._write(position, value)
        elif holds(node, rest[0]):
            branch = nested(rest, value)
            if isinstance(rest[0], Item):
                self._write((*position, len(node)), branch[0])
            else:
                self._write((*position, rest[0]), branch[rest[0]])
        elif node is ABSENT or (position and self._gives_way(node)):
            self._write(position, nested(rest, value))
        else:
            name = spell(address[: len(position)]) or "the top level"
            kind = "a list" if isinstance(rest[0], Item) else "a table of settings"
            raise self._refusal(f"{name} should be {kind}")

    def revert(self, settings: Mapping[Address, Any], original: "Document") -> list[Address]:
        """Takes `settings` out again. Returns those that stay, having been changed since."""
        left: list[Address] = []
        for address, ours in reversed(list(settings.items())):
            position, now = follow(self.data, address)
            earlier = value_at(original.data, address)
            if len(position) == len(address) and now != earlier:
                if now == ours:
                    self._write(position, earlier)
                elif all(isinstance(table, dict) for table in (now, ours, earlier)):
                    # We replaced a table of the user's: what is still ours in it goes back.
                    parts = {(*address, key): ours.get(key, ABSENT) for key in earlier | ours}
                    left[:0] = self.revert(parts, original)
                else:
                    left.insert(0, address)
            elif ours is ABSENT and len(position) == len(address) - 1:
                self.put(address, earlier)
            self._prune(address, original)
        return left

    def _prune(self, address: Address, original: "Document") -> None:
        """Removes the containers on the way that were made for the setting, and are empty."""
        for depth in range(len(address) - 1, 0, -1):
            above, step = address[:depth], address[depth - 1]
            position, now = follow(self.data, above)
            earlier = value_at(original.data, above)
            empty = now == {step.key: step.value} if isinstance(step, Item) else now in ({}, [])
            if len(position) == depth and empty and not holds(earlier, address[depth]):
                self._write(position, earlier)

    def _gives_way(self, node: Any) -> bool:
        # In YAML a string is often short for a table, as is Hermes's `model: NAME`.
        return node is None or (self._form == "yaml" and isinstance(node, str))

    def _write(self, position: Position, value: Any) -> None:
        """Reads the result back: a file that would say anything else is never saved."""
        codec = _FORMATS[self._form]
        name = ".".join(map(str, position))
        refusal = self._refusal(f"cannot set {name} without changing other settings")
        try:
            text = codec.write(self._text, position, value)
            data = codec.read(text)
        except ValueError as error:
            raise refusal from error
        if _substance(data) != _substance(changed(self.data, position, value)):
            raise refusal
        self._text, self.data = text, data

    def _refusal(self, problem: str) -> UserError:
        return UserError(f"{self._file}: {problem}. Nothing was changed; edit it and try again")


def _substance(data: Any) -> Any:
    """Less empty tables: TOML's implied ones go with their last entry."""
    if data is ABSENT:
        return {}
    if isinstance(data, dict):
        pairs = ((key, _substance(value)) for key, value in data.items())
        return {key: value for key, value in pairs if value != {}}
    return [_substance(item) for item in data] if isinstance(data, list) else repr(data)
