"""The fields of a Chat request that only a Chat provider gets."""

from gateway.protocols.conversation import Json
from gateway.protocols.leftovers import Leftovers, children

_TOP = frozenset(
    {"model", "stream", "stream_options", "messages", "tools", "tool_choice", "stop", "n"}
    | {"parallel_tool_calls", "max_tokens", "max_completion_tokens", "response_format"}
    | {"reasoning_effort", "reasoning", "temperature", "top_p", "top_k"}
)
_MESSAGE = frozenset(
    {"role", "content", "refusal", "tool_calls", "tool_call_id"}
    | {"reasoning", "reasoning_content", "reasoning_details"}
)
# A part of any other type is named whole when it is dropped.
_PARTS = ("text", "image_url", "file")
_CALL = ("id", "index", "type", "function", "custom", "extra_content")


def untranslated(body: Json) -> list[str]:
    found = Leftovers()
    found.note(body.get("reasoning"), "reasoning", ("effort", "max_tokens", "enabled"))
    for tool in children(body, "tools"):
        if tool.get("type") in (None, "function", "custom"):
            found.note(tool, "tools", ("type", "function", "custom"))
            found.note(tool.get("function"), "tools", ("name", "description", "parameters"))
    for message in body["messages"]:
        found.note(message, "messages", _MESSAGE)
        for call in children(message, "tool_calls"):
            found.note(call, "tool_calls", _CALL)
        for part in children(message, "content"):
            if part["type"] in _PARTS:
                found.note(part, part["type"], ("type", part["type"]))
                found.note(part.get("image_url"), "image_url", ("url",))
    return [key for key in body if key not in _TOP and body[key] is not None] + found.names
