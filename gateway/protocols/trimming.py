"""A shorter history, for a model whose context the whole one overflows."""

from dataclasses import replace

from gateway.protocols.conversation import Part, Request, Text, ToolResult
from gateway.protocols.pairing import with_parts
from gateway.protocols.tokens import guess_parts, guess_request

NOTE = "[This tool result was removed to fit the context window.]"


def trim_history(request: Request, tokens: int) -> Request:
    """Replaces tool results, oldest first, until `guess_request` is down to `tokens`."""
    excess = guess_request(request) - tokens
    note_tokens = guess_parts([Text(NOTE)])
    messages = []
    for message in request.messages:
        parts: list[Part] = []
        for part in message.parts:
            if excess > 0 and isinstance(part, ToolResult):
                saved = guess_parts(part.content) - note_tokens
                if saved > 0:
                    part, excess = replace(part, content=[Text(NOTE)]), excess - saved
            parts.append(part)
        messages.append(with_parts(message, parts))
    return replace(request, messages=messages)
