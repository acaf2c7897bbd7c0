"""The sheets that are plain lists, which run on to further sheets when one is full."""

from collections.abc import Sequence
from datetime import date
from typing import Any
from zoneinfo import ZoneInfo

from replay.report import Row, Sums
from replay.workbook.cells import COUNT, DAY, TOTAL, UNSURE, Book

_FIGURES = {
    "cost_usd": ("Cost (USD)", 16),
    "failed_cost_usd": ("Cost of failed (USD)", 14),
    "failed_share": ("Share on failed", 10),
    "operations": ("Operations", 13),
    "attempts": ("Attempts", 12),
    "failed_attempts": ("Failed attempts", 11),
    "estimated_attempts": ("Estimated attempts", 12),
    "unpriced_attempts": ("Unpriced attempts", 12),
    "input_tokens": ("Input tokens", 16),
    "cache_read_tokens": ("Cache read tokens", 16),
    "cache_write_tokens": ("Cache write tokens", 16),
    "output_tokens": ("Output tokens", 16),
}
# Heading, width, and number format; None for text.
_COLUMNS: dict[str, tuple[str, int, str | None]] = {
    "started_at": ("Started", 20, "yyyy-mm-dd hh:mm:ss"),
    "day": ("Day", 12, DAY),
    "month": ("Month", 11, "yyyy-mm"),
    "task": ("Task", 36, None),
    "client": ("Client", 16, None),
    "provider": ("Provider", 18, None),
    "model": ("Model", 32, None),
    "key": ("Key", 7, "0"),
    "billing": ("Billing", 13, None),
    "attempt": ("Attempt", 11, "0"),
    "purpose": ("Purpose", 14, None),
    "outcome": ("Outcome", 12, None),
    "kind": ("Failure", 24, None),
    "usage_source": ("Usage", 11, None),
    "cost_usd": ("Cost (USD)", 13, '"$"#,##0.000000'),
    "input_tokens": ("Input tokens", 12, COUNT),
    "cache_read_tokens": ("Cache read tokens", 12, COUNT),
    "cache_write_tokens": ("Cache write tokens", 12, COUNT),
    "output_tokens": ("Output tokens", 12, COUNT),
    "web_searches": ("Web searches", 11, COUNT),
    "session": ("Session", 40, None),
    "operation": ("Operation", 40, None),
}
ATTEMPT_COLUMNS = [name for name in _COLUMNS if name != "month"]
_BEFORE_TEXT = ("started_at", "day", "key", "attempt", "web_searches")  # set left, to leave a gap
_LONGEST_NAME = 26  # Excel allows 31 characters, and a further sheet adds its number


class _Table:
    def __init__(self, book: Book, name: str, columns: list[tuple[str, int, bool]]) -> None:
        """A column is its heading, its width, and whether it is set to the left."""
        self._book, self._name, self._columns = book, name, columns
        self._sheets = 0
        self._start_sheet()

    def finish(self) -> None:
        self._sheet.autofilter(0, 0, self._row, len(self._columns) - 1)

    def _start_sheet(self) -> None:
        self._sheets += 1
        number = f" {self._sheets}" if self._sheets > 1 else ""
        sheet = self._sheet = self._book.add_sheet(self._name + number)
        self._row = 0
        sheet.set_landscape()
        sheet.freeze_panes(1, 1)
        sheet.repeat_rows(0)
        sheet.set_row(0, 32)
        sheet.ignore_errors({"number_stored_as_text": "A:Z"})
        for place, (heading, width, left) in enumerate(self._columns):
            sheet.set_column(place, place, width if left else width + 2)
            sheet.write_string(0, place, heading, self._book.heading(left=left))

    def _next_row(self, spare: int = 0) -> int:
        if self._row + 1 + spare >= self._book.sheet_rows:
            self.finish()
            self._start_sheet()
        self._row += 1
        return self._row


class GroupTable(_Table):
    _TOTAL_ROWS = 2  # a blank row keeps the total out of sorts and filters

    def __init__(self, book: Book, by: Sequence[str]) -> None:
        name = "By " + " and ".join(filter(None, [", ".join(by[:-1]), by[-1]]))
        keys = [(*_COLUMNS[key][:2], True) for key in by]
        figures = [(*column, False) for column in _FIGURES.values()]
        super().__init__(book, name if len(name) <= _LONGEST_NAME else "Breakdown", keys + figures)
        self._key_count = len(by)

    def extend(self, rows: list[Row]) -> None:
        for row in rows:
            at = self._next_row(self._TOTAL_ROWS)
            for place, (name, key) in enumerate(row.group.items()):
                style = self._book.style(num_format=_COLUMNS[name][2] or "@", align="left")
                if name in ("day", "month"):
                    first = date.fromisoformat(f"{key}-01" if name == "month" else str(key))
                    self._sheet.write_datetime(at, place, first, style)
                elif isinstance(key, int):
                    self._sheet.write_number(at, place, key, style)
                else:
                    self._sheet.write_string(at, place, "(none)" if key is None else key)
            self._write_figures(at, row.sums)

    def finish_with(self, total: Sums) -> None:
        self.finish()
        at = self._row + self._TOTAL_ROWS
        label = "Total" if self._sheets == 1 else f"Total of {self._sheets} sheets"
        self._sheet.write_row(
            at, 0, [label, *[None] * (self._key_count - 1)], self._book.style(**TOTAL)
        )
        self._write_figures(at, total, **TOTAL)

    def _write_figures(self, at: int, sums: Sums, **look: Any) -> None:
        for place, name in enumerate(_FIGURES, self._key_count):
            self._book.write_figure(self._sheet, at, place, sums, name, **look)


class AttemptTable(_Table):
    """Nothing but a heading and the attempts, so that a pivot table can take it as it is."""

    def __init__(self, book: Book, zone: ZoneInfo) -> None:
        columns, self._styles = [], []
        for name in ATTEMPT_COLUMNS:
            heading, width, pattern = _COLUMNS[name]
            left = pattern is None or name in _BEFORE_TEXT
            columns.append((heading, width, left))
            self._styles.append(
                book.style(num_format=pattern, align="left" if left else "right")
                if pattern
                else None
            )
        super().__init__(book, "Attempts", columns)
        self._zone = zone
        self._unpriced = book.style(**UNSURE, align="right")

    def extend(self, attempts: Sequence[Any]) -> None:
        styles, cost = self._styles, ATTEMPT_COLUMNS.index("cost_usd")
        for started, day, *rest in attempts:
            at = self._next_row()
            sheet = self._sheet
            local = started.astimezone(self._zone).replace(tzinfo=None)
            sheet.write_datetime(at, 0, local, styles[0])
            sheet.write_datetime(at, 1, day, styles[1])
            for place, value in enumerate(rest, 2):
                if isinstance(value, str):
                    sheet.write_string(at, place, value)
                elif value is not None:
                    sheet.write_number(at, place, float(value), styles[place])
                elif place == cost:
                    sheet.write_string(at, place, "unpriced", self._unpriced)
