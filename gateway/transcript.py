"""What is new in each request of a conversation that is sent whole every turn. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gateway.protocols.codec import BadRequest, Endpoint
from gateway.protocols.conversation import Media, Opaque, Part, Request, Text, ToolCall, ToolResult
from gateway.protocols.registry import CODECS
from gateway.protocols.wire_json import read_body
from ledger.events import Event, OperationOpened


@dataclass(frozen=True, slots=True)
class Said:
    # system, user, assistant, tool_call, tool_result, tool_error, or unreadable with the cause
    role: str
    text: str


class Transcript:
    def __init__(self) -> None:
        # By operation. None: the request was pruned, or never stored.
        self.news: dict[str, list[Said] | None] = {}
        self._instructions = defaultdict[object, set[Said]](set)
        self._previous: dict[object, Counter[Said]] = {}

    def apply(self, event: Event) -> None:
        if not isinstance(opened := event.data, OperationOpened):
            return
        if opened.request is None:
            self.news[event.stream] = None
            return
        endpoint = Endpoint("generate", opened.requested_model, opened.stream)
        try:
            body = read_body(opened.request)
            request = CODECS[opened.protocol].parse(body, opened.headers, endpoint)
        except BadRequest as error:
            self.news[event.stream] = [Said("unreadable", str(error))]
        else:
            self.news[event.stream] = self._new((event.session, opened.agent), list(_said(request)))

    def _new(self, speaker: object, everything: list[Said]) -> list[Said]:
        # An agent also asks for titles and summaries, which its conversation's opening tells apart.
        conversation = (speaker, next((s for s in everything if s.role != "system"), None))
        before = self._previous.get(conversation, Counter())
        instructions, counts, news = self._instructions[speaker], Counter[Said](), []
        for said in everything:
            counts[said] += 1
            if said.role == "system":
                is_new = said not in instructions
                instructions.add(said)
            else:
                is_echo = bool(before) and said.role in ("assistant", "tool_call")
                is_new = counts[said] > before[said] and not is_echo
            if is_new:
                news.append(said)
        self._previous[conversation] = counts
        return news


def _said(request: Request) -> Iterator[Said]:
    yield from (Said("system", part.text) for part in request.system)
    for message in request.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                yield Said("tool_call", f"{part.name} {part.arguments}")
            elif isinstance(part, ToolResult):
                text = "\n".join(_text(each) for each in part.content)
                yield Said("tool_error" if part.is_error else "tool_result", text)
            elif text := _text(part):
                yield Said(message.role, text)


def _text(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Media():
            return f"[{' '.join(filter(None, [part.kind, part.name or part.media_type]))}]"
        case Opaque():
            return part.text or f"[{part.label}]"
        case _:
            return ""
