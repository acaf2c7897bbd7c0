"""Which recorded request a client's request is, and else where it leaves the recording."""

import json
import re
from dataclasses import dataclass
from itertools import groupby, zip_longest

from gateway.protocols.conversation import Part, Request, Text, ToolCall, ToolResult
from gateway.rerun.comparison import parting

# Agents wrap the date, the folder and their own reminders in tags, and those differ on each run.
CONTEXT = re.compile(r"\s*<([\w -]{1,64})>.*</\1>\s*", re.S)
RESULT = "a tool result"


@dataclass(frozen=True, slots=True)
class Outline:
    """`steps` tell one request of a session from another. `setting` may change between runs."""

    protocol: str
    steps: list[tuple[str, str]]
    setting: dict[str, int]

    @classmethod
    def of(cls, request: Request) -> "Outline":
        spoken = [(m.role, part) for m in request.messages for part in m.parts]
        steps: list[tuple[str, str]] = []
        found = filter(None, (_step(role, part) for role, part in spoken))
        # Clients split and join text as they like.
        for what, run in groupby(found, key=lambda step: step[0]):
            steps.append((what, "".join(text for _, text in run)))
        results = [part.content for _, part in spoken if isinstance(part, ToolResult)]
        context = [p for role, p in spoken if isinstance(p, Text) and not _step(role, p)]
        setting = {
            "the model": [request.model],
            "the system prompt": [text.text for text in [*request.system, *context]],
            "the tools": [tool.name for tool in request.tools],
            RESULT: [part.text for each in results for part in each if isinstance(part, Text)],
        }
        return cls(request.protocol, steps, {name: hash(tuple(v)) for name, v in setting.items()})

    def shared_steps(self, other: "Outline") -> int:
        pairs = zip_longest(self.steps, other.steps)
        return next((n for n, (own, its) in enumerate(pairs) if own != its), len(self.steps))

    def changes_from(self, recorded: "Outline") -> list[str]:
        return [name for name, mark in self.setting.items() if mark != recorded.setting[name]]

    def parting_from(self, recorded: "Outline") -> str:
        at = self.shared_steps(recorded)
        was, now = (next(iter(each.steps[at:]), ("nothing more", "")) for each in (recorded, self))
        if was[0] != now[0]:
            return f"at step {at + 1}: recorded {was[0]}, received {now[0]}"
        return f"at step {at + 1}, in {now[0]} {parting(was[1], now[1], 'received')}"


def _step(role: str, part: Part) -> tuple[str, str] | None:
    if isinstance(part, ToolResult):
        return RESULT, "."
    if isinstance(part, ToolCall):
        return "a tool call", f"{part.name}({_canonical(part.arguments)})"
    if not isinstance(part, Text) or role == "system" or not part.text.strip():
        return None
    if role == "user" and CONTEXT.fullmatch(part.text):
        return None
    return f"the {role}'s text", part.text.strip()


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments
