"""Trims what a continuation repeats of the text that the client already has."""

from itertools import takewhile

OVERLAP_MIN = 10
# A restart that later goes its own way is told from a like-worded sentence by its length.
RESTART_MIN = 40


class OverlapTrimmer:
    """Holds text back only while it could still turn out to be a repeat."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._held = ""
        self._position = 0
        self._decided = False

    def feed(self, text: str) -> str:
        if self._decided:
            return text
        self._held += text
        said = self._held.lstrip()
        if not self._prefix.startswith(said, self._position):
            self._position = self._prefix.find(said, self._position)
        if self._position >= 0 and self._position + len(said) < len(self._prefix):
            return ""
        return self.finish()

    def finish(self) -> str:
        if self._decided:
            return ""
        self._decided = True
        for text in (self._held, self._held.lstrip()):
            if repeated := self._repeated_end(text):
                return text[repeated:]
        said = self._held.lstrip()
        pairs = zip(self._prefix.lstrip(), said, strict=False)
        restarted = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        if restarted == len(said) >= OVERLAP_MIN:
            return ""
        if restarted >= RESTART_MIN:
            word_start = max(said.rfind(space, 0, restarted) for space in " \n")
            return said[word_start if word_start > 0 else restarted :]
        return self._held

    def _repeated_end(self, text: str) -> int:
        """The length of the longest end of the prefix that `text` starts with."""
        if len(text) < OVERLAP_MIN:
            return 0
        tail = self._prefix[-len(text) :]
        start = tail.find(text[:OVERLAP_MIN])
        while start >= 0 and not text.startswith(tail[start:]):
            start = tail.find(text[:OVERLAP_MIN], start + 1)
        return 0 if start < 0 else len(tail) - start
