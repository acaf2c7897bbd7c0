"""What a protocol accepts in a request, as far as the shared preparation has to know."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from gateway.protocols.conversation import Media


@dataclass(frozen=True, slots=True)
class Dialect:
    protocol: str
    max_name: int
    call_id: re.Pattern[str]
    carries: Callable[[Media], bool]  # asked only of another protocol's media
    unsigned_thinking: bool = False
    blank_text: bool = True
    name_starts_with_letter: bool = False
    rich_tools: bool = False  # a like client's namespaces and freeform tools go as they are
    separate_items: bool = False  # calls and text are items of their own, not parts of one turn
