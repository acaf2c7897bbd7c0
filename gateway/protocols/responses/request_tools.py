"""Reads a Responses client's tools, wherever in the request they stand."""

from collections.abc import Iterator
from typing import Literal

from gateway.protocols import fields
from gateway.protocols.conversation import Json, Tool, ToolChoice
from gateway.protocols.responses.builtins import BUILTINS, client_runs

_MODES: dict[str, Literal["auto", "none", "required"]] = {
    "auto": "auto",
    "none": "none",
    "required": "required",
}


def read_tools(holder: Json, where: str = "") -> Iterator[Tool]:
    for node, at in fields.objects(holder, "tools", where):
        if fields.required(node, "type", str, at) != "namespace":
            yield _tool(node, at)
            continue
        namespace = fields.name(node, "name", at)
        about = fields.optional(node, "description", str, at)
        for member, member_at in fields.objects(node, "tools", at):
            tool = _tool(member, member_at)
            tool.namespace = namespace
            if about:  # said once, on the first member
                tool.description, about = f"{about}\n\n{tool.description}", None
            yield tool


def read_choice(body: Json) -> ToolChoice | None:
    if isinstance(body.get("tool_choice"), str):
        return ToolChoice(fields.one_of(body, "tool_choice", _MODES))
    node, where = fields.optional(body, "tool_choice", dict), "tool_choice."
    if node is None:
        return None
    if node.get("type") != "allowed_tools":
        namespace = fields.optional(node, "namespace", str, where)
        return ToolChoice("required", _chosen(node, where), namespace)
    allowed = tuple(_chosen(tool, at) for tool, at in fields.objects(node, "tools", where))
    return ToolChoice(fields.one_of(node, "mode", _MODES, where), allowed=allowed)


def _chosen(node: Json, where: str) -> str:
    kind = fields.required(node, "type", str, where)
    return fields.name(node, "name", where) if kind in ("function", "custom") else kind


def _tool(node: Json, where: str) -> Tool:
    kind = fields.required(node, "type", str, where)
    description = fields.optional(node, "description", str, where) or ""
    schema = fields.optional(node, "parameters", dict, where)
    if kind == "function":
        return Tool(fields.name(node, "name", where), "function", description, schema, native=node)
    if kind == "custom":
        form = fields.optional(node, "format", dict, where) or {}
        if definition := fields.optional(form, "definition", str, f"{where}format."):
            description += f"\n\nThe input must follow this grammar:\n{definition}"
        return Tool(fields.name(node, "name", where), "freeform", description, native=node)
    if (builtin := BUILTINS.get(kind)) and client_runs(kind, node):
        description, schema = description or builtin.description, schema or builtin.schema
        return Tool(kind, "function", description, schema, native=node)
    return Tool(kind, "hosted", native=node, essential=kind.startswith("computer"))
