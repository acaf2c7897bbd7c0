"""The inside of `[…]` or `{…}`, taken apart so that each member keeps its comments."""

import re
from dataclasses import dataclass, field

from gateway.console.editing.spans import Span

INDENT = "    "
WIDTH = 100
_BESIDE = re.compile(r"[ \t]*#.*")


@dataclass(slots=True)
class Member:
    text: str
    above: list[str] = field(default_factory=list)
    beside: str = ""


class Brackets:
    def __init__(self, text: str, span: Span) -> None:
        # A string is a blank line, or a comment that a blank line parts from the next member.
        self.rows: list[Member | str] = []
        self._before, self._after = text[: span.value], text[span.end :]
        self._opening, self._closing = text[span.value], text[span.end - 1]
        starts = [span.value + 1, *(member.end for member in span.members)]
        ends = [*(member.start for member in span.members), span.end - 1]
        gaps = [text[start:end].split("\n") for start, end in zip(starts, ends, strict=True)]
        self._is_tall = any(len(gap) > 1 for gap in gaps)
        self._margin = indent_at(text, span.start)
        indents = (gap[-1] for gap in gaps[:-1] if len(gap) > 1 and not gap[-1].strip())
        self._indent = next(indents, self._margin + INDENT)
        self._beside_opening = _beside(gaps[0][0])
        for member, before, after in zip(span.members, gaps, gaps[1:], strict=False):
            loose = [_beside(line).strip() for line in before[1:-1]]
            above: list[str] = []
            while loose and loose[-1]:
                above.insert(0, loose.pop())
            self.rows += [*loose, Member(text[member.start : member.end], above, _beside(after[0]))]
        self.rows += [_beside(line).strip() for line in gaps[-1][1:-1]]
        if self._is_tall and len(gaps[-1]) == 1 and (last := _BESIDE.match(self._after)):
            self.members[-1].beside, self._after = last[0], self._after[last.end() :]

    @property
    def members(self) -> list[Member]:
        return [row for row in self.rows if isinstance(row, Member)]

    def append(self, text: str) -> None:
        self.rows.insert(self._row_of(-1) + 1 if self.members else len(self.rows), Member(text))

    def arrange(self, order: list[int]) -> None:
        arranged = map(self.members.__getitem__, order)
        self.rows = [next(arranged) if isinstance(row, Member) else row for row in self.rows]

    def remove(self, index: int) -> None:
        """Its comments stay, parted from the next member so as not to be taken for its."""
        member, row = self.members[index], self._row_of(index)
        left = [*member.above, *filter(None, [member.beside.strip()])]
        self.rows[row : row + 1] = [*left, ""] if left else []

    def whole_text(self) -> str:
        inside = ", ".join(member.text for member in self.members)
        is_long = len(self._before.rpartition("\n")[2] + inside) > WIDTH
        if self._is_tall or (is_long and self._opening == "["):
            inside = "\n".join([self._beside_opening, *self._lines(), self._margin])
        elif inside and self._opening == "{":
            inside = f" {inside} "
        return self._before + self._opening + inside + self._closing + self._after

    def _lines(self) -> list[str]:
        lines = []
        for row in self.rows:
            lines += [row] if isinstance(row, str) else [*row.above, f"{row.text},{row.beside}"]
        while lines and not lines[-1]:
            lines.pop()
        return [line and self._indent + line for line in lines]

    def _row_of(self, index: int) -> int:
        return [at for at, row in enumerate(self.rows) if isinstance(row, Member)][index]


def indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip())]


def _beside(gap: str) -> str:
    return found[0] if (found := _BESIDE.search(gap)) else ""
