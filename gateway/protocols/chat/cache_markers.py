"""Anthropic's cache markers on Chat messages, for a reseller that passes them on."""

from gateway.protocols.conversation import Json

_MARKER = {"type": "ephemeral"}


def with_cache_markers(messages: list[Json]) -> list[Json]:
    """Marks the system prompt, the history's end, and its end one turn ago."""
    if any("cache_control" in node for message in messages for node in (message, *_parts(message))):
        return messages
    answers = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    ends = {len(messages) - 1, *(index - 1 for index in answers[-1:])}
    if messages[0]["role"] in ("system", "developer"):
        ends.add(0)
    return [_marked(message) if i in ends else message for i, message in enumerate(messages)]


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _marked(message: Json) -> Json:
    parts = list(_parts(message))
    texts = [index for index, part in enumerate(parts) if part.get("text")]
    if not texts:
        return message
    parts[texts[-1]] = parts[texts[-1]] | {"cache_control": _MARKER}
    return message | {"content": parts}
