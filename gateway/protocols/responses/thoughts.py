"""A reasoning item's id and kind, kept in its signature's `form` to outlast any client."""

from typing import NamedTuple


class Origin(NamedTuple):
    id: str
    raw: bool  # its text is the reasoning itself, not a summary

    @property
    def form(self) -> str:
        return f"{'content' if self.raw else 'summary'}:{self.id}"

    @classmethod
    def of(cls, form: str) -> "Origin":
        kind, _, item_id = form.partition(":")
        return cls(item_id, kind == "content")
