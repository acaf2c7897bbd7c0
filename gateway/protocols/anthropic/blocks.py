"""Writes a prepared history as Messages blocks."""

from typing import Any

from gateway.protocols.conversation import (
    Json,
    Media,
    Message,
    Opaque,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from gateway.protocols.wire_json import parse_object, present

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MARKER = {"type": "ephemeral"}
_MARKABLE = ("text", "image", "document", "tool_use", "tool_result")


def carries(media: Media) -> bool:
    if media.data is None:
        return media.url is not None and media.url.startswith(("http://", "https://"))
    return media.media_type in (_IMAGE_TYPES if media.kind == "image" else ("application/pdf",))


def write_messages(messages: list[Message], like: bool) -> list[Json]:
    written = [_message(message, like) for message in messages]
    if written[0]["role"] == "assistant" and not like:
        written.insert(0, {"role": "user", "content": "(The conversation begins.)"})
    last = written[-1]
    if last["role"] == "assistant":
        *blocks, final = _as_blocks(last["content"])
        # A closing assistant turn is refused if it ends in whitespace.
        if final["type"] == "text" and final["text"][-1:].isspace():
            written[-1] = last | {"content": [*blocks, final | {"text": final["text"].rstrip()}]}
    return written


def write_block(part: Part, like: bool) -> Json:
    if isinstance(part, Opaque):
        return part.native
    native = part.native if like and part.native else {}
    if isinstance(part, Thinking):
        return native | _thinking(part)
    block: Json
    if isinstance(part, Text):
        block = {"type": "text", "text": part.text}
    elif isinstance(part, ToolCall):
        arguments = parse_object(part.arguments)
        block = {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
    elif isinstance(part, ToolResult):
        block = _result(part, like)
    else:
        block = native or _media(part)
    return native | block | present(cache_control=part.cache)


def add_cache_markers(body: Json) -> None:
    """Marks the fixed opening, where the last request ended, and where this one ends."""
    messages = body["messages"]
    if "cache_control" in body or any(
        _has_marker(nodes) for nodes in (body.get("system"), body.get("tools"), messages)
    ):
        return
    if body.get("system"):
        body["system"] = _marked(body["system"])
    elif body.get("tools") and not body["tools"][-1].get("defer_loading"):
        body["tools"][-1] = body["tools"][-1] | {"cache_control": _MARKER}
    for index in [i for i, message in enumerate(messages) if message["role"] == "user"][-2:]:
        messages[index] = messages[index] | {"content": _marked(messages[index]["content"])}


def _message(message: Message, like: bool) -> Json:
    native = message.native if like and message.native else {}
    if native and not message.edited:
        return native
    parts = message.parts if message.role == "system" else map(_as_note, message.parts)
    return native | {"role": message.role, "content": [write_block(p, like) for p in parts]}


def _as_note(part: Part) -> Part:
    """Only a system message may change the tools."""
    if isinstance(part, Opaque) and part.label in ("tool_addition", "tool_removal"):
        return Text(part.text or "The tools have changed.")
    return part


def _thinking(part: Thinking) -> Json:
    value = part.signature.value if part.signature else ""
    if part.signature and part.signature.form == "redacted":
        return {"type": "redacted_thinking", "data": value}
    return {"type": "thinking", "thinking": part.text, "signature": value}


def _result(result: ToolResult, like: bool) -> Json:
    content: str | list[Json] = [write_block(part, like) for part in result.content]
    if not content and result.is_error:
        content = "(no output)"  # an empty error is refused
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    return block | present(is_error=result.is_error or None)


def _media(media: Media) -> Json:
    if media.data is None:
        source = present(type="url", url=media.url)
    else:
        source = present(type="base64", media_type=media.media_type, data=media.data)
    title = media.name if media.kind == "document" else None
    return present(type=media.kind, source=source, title=title)


def _as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _has_marker(nodes: Any) -> bool:
    return isinstance(nodes, list) and any(
        isinstance(node, dict) and (node.get("cache_control") or _has_marker(node.get("content")))
        for node in reversed(nodes)
    )


def _marked(content: str | list[Json]) -> str | list[Json]:
    *blocks, last = _as_blocks(content)
    if last.get("type") not in _MARKABLE:
        return content
    return [*blocks, last | {"cache_control": _MARKER}]
