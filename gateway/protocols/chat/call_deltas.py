"""Gathers tool calls from Chat deltas, which every server cuts and labels in its own way."""

import re
import weakref
from dataclasses import dataclass, field

from gateway.protocols.codec import MalformedReply
from gateway.protocols.conversation import Json, Signature, ToolCall
from gateway.protocols.decoding import MAX_CALLS, FrameDecoder, typed
from gateway.protocols.wire_json import dump_text, parse_object

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(slots=True)
class _Arguments:
    """Follows the braces as they come, so that the text is parsed once and not per fragment."""

    fragments: list[str] = field(default_factory=list)
    closed: bool = False
    depth: int = 0
    in_string: bool = False
    escaped: bool = False

    def add(self, fragment: str) -> None:
        self.fragments.append(fragment)
        start, self.escaped = int(self.escaped), False
        for mark in _STRUCTURE.findall(fragment, start):
            if mark == '"':
                self.in_string = not self.in_string
            elif mark == "\\":
                self.escaped = True
            elif not self.in_string and mark in "{}":
                self.depth += 1 if mark == "{" else -1
                self.closed = self.depth == 0

    def text(self) -> str:
        return "".join(self.fragments).strip()


@dataclass(slots=True)
class _Draft:
    id: str
    index: int | None
    name: str = ""
    arguments: _Arguments = field(default_factory=_Arguments)
    signature: Signature | None = None
    released: ToolCall | None = None


class CallDeltas:
    def __init__(self, decoder: FrameDecoder) -> None:
        # A cycle would keep the request's tools until the collector comes by.
        self._decoder: FrameDecoder = weakref.proxy(decoder)
        self._drafts: list[_Draft] = []

    def add(self, delta: Json) -> None:
        function = typed(delta.get("function"), dict)
        name, fragment = typed(function.get("name"), str), function.get("arguments")
        fragment = dump_text(fragment) if isinstance(fragment, dict) else typed(fragment, str)
        draft = self._draft(typed(delta.get("id"), str), delta.get("index"), name, fragment)
        renamed = bool(name) and name != draft.name
        if renamed:
            self._decoder.hold(len(name))
            draft.name = name if name.startswith(draft.name) else draft.name + name
        google = typed(typed(delta.get("extra_content"), dict).get("google"), dict)
        if value := typed(google.get("thought_signature"), str):
            self._decoder.hold(len(value))
            draft.signature = Signature("chat", value, self._decoder.issuer, "call")
        grew = bool(fragment) and self._extend(draft, fragment)
        if not (grew or renamed or value):
            return
        self._decoder.reading.progress += 1
        self._withdraw(draft)
        if draft.arguments.closed:
            self._release(draft, draft.arguments.text())

    def finish(self, cut_short: bool) -> None:
        """A call with no arguments is whole only now, and only if the answer is."""
        for draft in self._drafts:
            if draft.released or cut_short or not (draft.name or draft.arguments.fragments):
                continue
            text = draft.arguments.text()
            self._release(draft, "{}" if text in ("", "null") else text)
            if not draft.released:
                raise MalformedReply("a tool call has no name, or broken arguments")
        self._decoder.reading.calls[:] = [d.released for d in self._drafts if d.released]

    def _extend(self, draft: _Draft, fragment: str) -> bool:
        if draft.arguments.closed:
            if fragment.strip() in ("", "{}"):
                return False
            so_far = draft.arguments.text()
            if fragment.strip() == so_far:
                return False
            if so_far != "{}":  # which some servers send before the real arguments
                self._withdraw(draft)
                raise MalformedReply("a tool call's arguments go on after their end")
            draft.arguments = _Arguments()
        self._decoder.hold_arguments(fragment)
        draft.arguments.add(fragment)
        return True

    def _withdraw(self, draft: _Draft) -> None:
        if draft.released:
            self._decoder.withdraw(draft.released)
            draft.released = None

    def _release(self, draft: _Draft, arguments: str) -> None:
        if draft.name and parse_object(arguments) is not None:
            call = ToolCall(draft.id, draft.name, arguments, signature=draft.signature)
            draft.released = self._decoder.release(call)

    def _draft(self, call_id: str, index: int | None, name: str, fragment: str) -> _Draft:
        peers = [d for d in self._drafts if index is None or d.index == index]
        if call_id and (known := next((d for d in peers if d.id == call_id), None)):
            return known
        if peers:
            last = peers[-1]
            if call_id and last.id:
                starts_another = bool(name) or not fragment or last.arguments.closed
            else:
                unlabelled = not last.id and (index is None or bool(fragment))
                starts_another = bool(name and last.released and (unlabelled or name != last.name))
            if not starts_another:
                last.id = last.id or call_id
                return last
        if len(self._drafts) >= MAX_CALLS:
            raise MalformedReply(f"the reply has more than {MAX_CALLS} tool calls")
        self._decoder.hold(len(call_id))
        self._drafts.append(_Draft(call_id, index))
        return self._drafts[-1]
