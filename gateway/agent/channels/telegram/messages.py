"""What the bot reads of Telegram's messages, and how it cuts its own to size. Pure."""

import re
from collections.abc import Iterable

from pydantic import BaseModel, Field

from gateway.agent.chunks import split_text

LENGTH_MAX = 4096
_ADDRESSED = re.compile(r"(/[\w-]+)(?:@(\w+))?(\s.*)?", re.DOTALL)


class Account(BaseModel):
    id: int
    username: str = ""

    def is_among(self, allowed: Iterable[int | str]) -> bool:
        names = {str(self.id)}
        if self.username:
            names |= {self.username.lower(), f"@{self.username.lower()}"}
        return any(str(each).strip().lower() in names for each in allowed)


class Place(BaseModel):
    id: int
    type: str = "private"


class Message(BaseModel):
    chat: Place
    sender: Account | None = Field(None, alias="from")
    text: str | None = None


class Update(BaseModel):
    update_id: int
    message: Message | None = None


def meant_for(bot: Account, text: str) -> str | None:
    """The text as any channel would give it, or None if it is another bot's command."""
    if not (found := _ADDRESSED.fullmatch(text)):
        return text
    command, addressee, rest = found.groups("")
    if addressee and addressee.lower() != bot.username.lower():
        return None
    return "/help" if command == "/start" else command + rest


def sendable(text: str) -> list[str]:
    """The docs limit "characters", but measure entities in UTF-16. These fit by either count."""
    parts: list[str] = []
    for part in split_text(text.encode(errors="replace").decode(), LENGTH_MAX):
        fits = len(part.encode("utf-16-le")) // 2 <= LENGTH_MAX
        parts += [part] if fits else split_text(part, LENGTH_MAX // 2)
    return [part for part in parts if part.strip()]  # a blank one is refused
