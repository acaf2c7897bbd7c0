"""Reads one message of a Chat client's history."""

from typing import Literal

from gateway.protocols import fields
from gateway.protocols.codec import BadRequest
from gateway.protocols.conversation import (
    Json,
    Media,
    Message,
    Opaque,
    Part,
    Signature,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from gateway.protocols.signatures import unseal
from gateway.protocols.wire_json import dump_text

SYSTEM_ROLES = ("system", "developer")
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "user",
}


def read_message(node: Json, where: str, handles: list[str]) -> Message:
    role = fields.one_of(node, "role", _ROLES, where)
    content = _content(node, where, handles)
    cache = fields.optional(node, "cache_control", dict, where)
    if node["role"] == "tool":
        call_id = fields.required(node, "tool_call_id", str, where)
        return Message(role, [ToolResult(call_id, content, native=node, cache=cache)], node)
    if cache and content and isinstance(content[-1], Text):
        content[-1].cache = cache
    if role != "assistant":
        return Message(role, [*content], node)
    if refusal := fields.optional(node, "refusal", str, where):
        content.append(Text(refusal))
    calls = [_call(call, at) for call, at in fields.objects(node, "tool_calls", where)]
    # Seals in the details must not go out as they came.
    edited = bool(node.get("reasoning_details"))
    return Message(role, [*_thinking(node, where, calls), *content, *calls], node, edited)


def _content(node: Json, where: str, handles: list[str]) -> list[Text | Media | Opaque]:
    content = node.get("content")
    if isinstance(content, str):
        return [Text(content)] if content else []
    if not isinstance(content, list) and (content is not None or node["role"] == "user"):
        raise BadRequest(f"{where}content: must be a string or an array")
    return [_part(part, at, handles) for part, at in fields.objects(node, "content", where)]


def _part(node: Json, where: str, handles: list[str]) -> Text | Media | Opaque:
    kind = fields.required(node, "type", str, where)
    cache = fields.optional(node, "cache_control", dict, where)
    if kind == "text":
        return Text(fields.required(node, "text", str, where), node, cache)
    if kind == "refusal":
        return Opaque(kind, node, fields.required(node, "refusal", str, where))
    if kind == "image_url":
        url = node.get(kind)
        if not isinstance(url, str):
            image = fields.required(node, kind, dict, where)
            url = fields.required(image, "url", str, f"{where}image_url.")
        return _located(Media("image", native=node, cache=cache), url)
    if kind == "file":
        file, at = fields.required(node, kind, dict, where), f"{where}file."
        name = fields.optional(file, "filename", str, at)
        media = Media("document", "application/pdf", name=name, native=node, cache=cache)
        if held := fields.optional(file, "file_id", str, at):
            handles.append(held)
            return media
        return _located(media, fields.required(file, "file_data", str, at))
    return Opaque(kind, node, essential=kind in ("input_audio", "video_url", "audio_url"))


def _located(media: Media, location: str) -> Media:
    if location.startswith("data:"):
        head, _, data = location.partition(",")
        if head.endswith(";base64"):
            media.media_type, media.data = head[5:].partition(";")[0].lower(), data
            return media
    if media.kind == "document" and ":" not in location[:16]:
        media.data = location
    else:
        media.url = location
    return media


def _call(node: Json, where: str) -> ToolCall:
    freeform = node.get("type") == "custom"
    key = "custom" if freeform else "function"
    inner, at = fields.required(node, key, dict, where), f"{where}{key}."
    if isinstance(inner.get("arguments"), dict):
        inner = inner | {"arguments": dump_text(inner["arguments"])}
    extra = fields.optional(node, "extra_content", dict, where) or {}
    google = fields.optional(extra, "google", dict, f"{where}extra_content.") or {}
    value = fields.optional(google, "thought_signature", str, f"{where}extra_content.google.")
    return ToolCall(
        fields.required(node, "id", str, where),
        fields.required(inner, "name", str, at),
        fields.optional(inner, "input" if freeform else "arguments", str, at) or "",
        freeform=freeform,
        signature=unseal(value, "chat", "call").signature if value else None,
        native=node,
    )


def _thinking(node: Json, where: str, calls: list[ToolCall]) -> list[Part]:
    """The message's reasoning. A signature that belongs to one of the calls is put on it."""
    parts: list[Thinking] = []
    foreign: list[Json] = []
    for detail, at in fields.objects(node, "reasoning_details", where):
        unsealed = unseal(fields.optional(detail, "data", str, at) or "", "chat")
        if unsealed.signature.issuer is None:
            foreign.append(detail)
        elif not unsealed.for_call:
            parts.append(Thinking(unsealed.text, unsealed.signature))
        elif call := next((call for call in calls if call.id == detail.get("id")), None):
            call.signature = unsealed.signature
    text = fields.optional(node, "reasoning_content", str, where)
    text = text or fields.optional(node, "reasoning", str, where) or ""
    if any(part.text for part in parts):
        text = ""
    if text or foreign:
        signature = Signature("chat", dump_text(foreign), None, "details") if foreign else None
        parts.append(Thinking(text, signature))
    return [*parts]
