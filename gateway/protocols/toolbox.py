"""The client's tools as plain functions with names that the target takes, and the way back."""

import hashlib
import re
from dataclasses import replace

from gateway.protocols import schemas
from gateway.protocols.codec import Incompatible
from gateway.protocols.conversation import Json, Request, Tool, ToolCall, ToolChoice
from gateway.protocols.dialect import Dialect
from gateway.protocols.quirks import Quirks
from gateway.protocols.wire_json import dump_text, parse_object

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")
_FREEFORM_SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
}


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


class Toolbox:
    """`tools` and `choice` are under the target's names. A tool keeps `native` if it can."""

    def __init__(self, request: Request, dialect: Dialect, quirks: Quirks, dropped: set[str]):
        self._dialect = dialect
        self._quirks = quirks
        self._like = request.protocol == dialect.protocol
        self._rich = self._like and dialect.rich_tools
        self._names: dict[tuple[str | None, str], str] = {}
        self._plain = {tool.name for tool in request.tools if not tool.namespace}
        self._originals: dict[str, Tool] = {}
        tools = request.tools if self._like else _without_hosted(request, dropped)
        if tools and quirks.tools is False:
            raise Incompatible("the model does not take tools")
        choice = request.tool_choice
        if choice and choice.allowed is not None and not self._like:
            tools = [tool for tool in tools if tool.name in choice.allowed]
        self.tools = [self._offer(tool) for tool in tools]
        self.choice = self._choose(choice) if choice and tools else None

    def outgoing(self, call: ToolCall) -> ToolCall:
        """A call from the history: the same object, if it is fit to send."""
        name = self.name(call.name, call.namespace)
        if call.freeform and not self._rich:
            arguments = dump_text({"input": call.arguments})
            return ToolCall(call.id, name, arguments, signature=call.signature, cache=call.cache)
        if not call.freeform and parse_object(call.arguments) is None:
            broken = {"invalid_arguments": call.arguments} if call.arguments.strip() else {}
            call = replace(call, arguments=dump_text(broken))
        namespace = call.namespace if self._rich else None
        return call if name == call.name else replace(call, name=name, namespace=namespace)

    def incoming(self, call: ToolCall) -> ToolCall:
        """A provider's call, as the client knows the tool."""
        tool = self._originals.get(call.name)
        if tool is None:
            return call
        if self._rich:
            return replace(call, name=tool.name)
        call = replace(call, name=tool.name, namespace=tool.namespace)
        if tool.kind != "freeform":
            return call
        fields = parse_object(call.arguments) or {}
        text = fields.get("input", next(iter(fields.values()), ""))
        text = text if isinstance(text, str) else call.arguments
        return replace(call, arguments=text, freeform=True, native=None)

    def _offer(self, tool: Tool) -> Tool:
        if tool.kind == "hosted":
            return tool
        name = self.name(tool.name, tool.namespace)
        self._originals[name] = tool
        if tool.kind == "freeform" and self._rich:
            return tool
        if tool.kind == "freeform":
            return Tool(name, "function", tool.description, _FREEFORM_SCHEMA, cache=tool.cache)
        schema: Json = schemas.object_root(tool.schema)
        if self._quirks.schema_dialect == "gemini":
            schema = schemas.gemini_subset(schema)
        namespace = tool.namespace if self._rich else None
        native = tool.native if self._like else None
        return Tool(name, "function", tool.description, schema, namespace, native, tool.cache)

    def _choose(self, choice: ToolChoice) -> ToolChoice:
        if choice.name is None or self._rich:
            return choice
        return ToolChoice(choice.mode, self.name(choice.name, choice.namespace))

    def name(self, name: str, namespace: str | None = None) -> str:
        """What the target knows a tool by."""
        namespace = None if self._rich else namespace
        if known := self._names.get((namespace, name)):
            return known
        full = f"{namespace}__{name}" if namespace else name
        fit = _ILLEGAL.sub("_", full)
        if not fit or (self._dialect.name_starts_with_letter and fit[0] in "-0123456789"):
            fit = f"_{fit}"
        clashes = namespace and (full in self._plain or full in self._originals)
        if fit != full or len(fit) > self._dialect.max_name or clashes:
            fit = f"{fit[: self._dialect.max_name - 9]}_{digest(f'{namespace}/{name}', 8)}"
        self._names[namespace, name] = fit
        return fit


def _without_hosted(request: Request, dropped: set[str]) -> list[Tool]:
    kept = [tool for tool in request.tools if tool.kind != "hosted"]
    choice = request.tool_choice or ToolChoice("auto")
    for tool in request.tools:
        if tool.kind != "hosted":
            continue
        if choice.mode != "none" and (tool.essential or not kept or choice.name == tool.name):
            raise Incompatible(f"the tool {tool.name} exists only on {request.protocol} providers")
        dropped.add(f"tool {tool.name}")
    return kept
