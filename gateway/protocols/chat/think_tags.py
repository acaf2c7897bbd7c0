"""Reasoning that a model writes into its text, between tags at the very start."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"
_MAX_LEADING_SPACE = 64


class ThinkTags:
    def __init__(self, mode: Literal["leading", "opened", "none"]) -> None:
        self._state = "text" if mode == "none" else "start"
        self._opened = mode == "opened"
        self._held = ""

    @property
    def passed(self) -> bool:
        """All that follows is the answer."""
        return self._state == "text"

    def split(self, text: str) -> tuple[str, str]:
        """The thinking and the answer in this piece. What may be part of a tag is held back."""
        if self._state == "text":
            return "", text
        text, self._held = self._held + text, ""
        if self._state == "start":
            bare = text.lstrip()
            near = len(text) - len(bare) <= _MAX_LEADING_SPACE
            if near and bare.startswith(_OPEN):
                self._state, text = "thinking", bare[len(_OPEN) :]
            elif near and _OPEN.startswith(bare):
                self._held = text
                return "", ""
            elif self._opened:
                self._state = "thinking"
            else:
                self._state = "text"
                return "", text
        thinking = ""
        if self._state == "thinking":
            thinking, closed, text = text.partition(_CLOSE)
            if not closed:
                return self._without_partial_tag(thinking), ""
            self._state = "closed"
        if text := text.lstrip("\n"):
            self._state = "text"
        return thinking, text

    def flush(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "thinking" else ("", held)

    def expect_no_opener(self) -> None:
        """The server has split the reasoning out itself."""
        self._opened = False

    def _without_partial_tag(self, text: str) -> str:
        at = text.rfind("<", -len(_CLOSE))
        if at < 0 or not _CLOSE.startswith(text[at:]):
            return text
        self._held = text[at:]
        return text[:at]
