"""The fields of a Messages request that only a Messages provider gets."""

from gateway.protocols.conversation import Json
from gateway.protocols.leftovers import Leftovers, children

_TOP = frozenset(
    {"model", "stream", "messages", "system", "tools", "tool_choice", "max_tokens", "thinking"}
    | {"output_config", "output_format", "stop_sequences", "temperature", "top_p", "top_k"}
)
# A block of any other type is named whole when it is dropped.
_BLOCKS = {
    "text": {"type", "text"},
    "image": {"type", "source"},
    "document": {"type", "source", "title"},
    "tool_use": {"type", "id", "name", "input"},
    "tool_result": {"type", "tool_use_id", "content", "is_error"},
}


def untranslated(body: Json) -> list[str]:
    found = Leftovers()
    found.note(body.get("output_config"), "output_config", ("effort", "format"))
    found.note(body.get("thinking"), "thinking", ("type", "budget_tokens"))
    found.note(
        body.get("tool_choice"), "tool_choice", ("type", "name", "disable_parallel_tool_use")
    )
    for block in children(body, "system"):
        found.note(block, "system", _BLOCKS["text"])
    for tool in children(body, "tools"):
        if tool.get("type") in (None, "custom"):
            found.note(tool, "tools", ("type", "name", "description", "input_schema"))
    for message in body["messages"]:
        found.note(message, "messages", ("role", "content", "output_config"))
        if "output_config" in message:
            found.note(message["output_config"], "messages.output_config", ("effort",))
        for block in children(message, "content"):
            _note_block(found, block)
            if block["type"] == "tool_result":
                for inner in children(block, "content"):
                    _note_block(found, inner)
    return [key for key in body if key not in _TOP] + found.names


def _note_block(found: Leftovers, block: Json) -> None:
    known = _BLOCKS.get(block["type"])
    if known and not known.issuperset(block):
        found.note(block, block["type"], known)
