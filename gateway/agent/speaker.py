"""Decides when the text of one model message is said, and in what parts."""

import asyncio
from collections.abc import Callable

from gateway.agent.chunks import Chunker
from gateway.config.agent import BlockStreaming


class Speaker:
    def __init__(self, settings: BlockStreaming, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self._chunker = Chunker(settings.max_chars, settings.min_chars)
        self._live = settings.enabled and settings.break_at == "text_end"
        self._unsaid: list[str] = []  # where it waits for the message's end
        self._ending = ""  # the last two characters
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        if not text:
            return
        self._ending = (self._ending + text)[-2:]
        if not self._live:
            self._unsaid.append(text)
            return
        self._cancel_timer()
        self._say_each(self._chunker.add(text))
        self._timer = asyncio.get_running_loop().call_later(
            self._settings.idle_ms / 1000, lambda: self._say_each(self._chunker.pause())
        )

    def end_text(self) -> None:
        """A block's end is a paragraph's, so that short blocks coalesce."""
        if self._ending and self._ending != "\n\n":
            self.add("\n" if self._ending.endswith("\n") else "\n\n")

    def end_message(self) -> None:
        self._cancel_timer()
        text, self._unsaid, self._ending = "".join(self._unsaid), [], ""
        if self._settings.enabled:
            self._say_each(self._chunker.add(text) + self._chunker.flush())
        elif text.strip():
            self._say(text.lstrip("\r\n").rstrip())

    def _say_each(self, chunks: list[str]) -> None:
        for chunk in chunks:
            self._say(chunk)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
