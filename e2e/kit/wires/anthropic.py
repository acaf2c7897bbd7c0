"""Anthropic Messages, as its servers speak it."""

import base64
import json
import uuid

from e2e.kit.script import HalfToolCall, Stop, StreamError, Text, Thinking, ToolCall, Turn

PATH = "messages"
STOP_REASONS = {"end": "end_turn", "tools": "tool_use", "length": "max_tokens"}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def key(headers):
    return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")


def tools(body):
    return [tool["name"] for tool in body.get("tools", [])]


def turns(body):
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return [_turn(message) for message in system + body["messages"]]


def _turn(message):
    turn = Turn(message["role"])
    content = message["content"]
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block:
            case {"type": "text", "text": text}:
                turn.text += text
            case {"type": "image", "source": source}:
                turn.images.append((source["media_type"], base64.b64decode(source["data"])))
            case {"type": "tool_use"}:
                turn.calls.append(ToolCall(block["name"], block["input"], block["id"]))
            case {"type": "tool_result"}:
                result = _turn({"role": "tool", "content": block.get("content", "")})
                turn.results[block["tool_use_id"]] = result.text
    return turn


def error(status, message):
    kind = ERROR_TYPES.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields}, ensure_ascii=False)}\n\n"


class Writer:
    def __init__(self, body, usage):
        self.model = body["model"]
        self.usage = usage
        self.index = -1
        self.open = None

    def start(self):
        usage = {
            "input_tokens": self.usage.input,
            "cache_read_input_tokens": self.usage.cache_read,
            "cache_creation_input_tokens": 0,
            "output_tokens": 1,
        }
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }
        yield _event("message_start", message=message)
        yield _event("ping")

    def write(self, step):
        match step:
            case Text(text):
                if self.open != "text":
                    yield from self._begin(type="text", text="")
                yield self._delta(type="text_delta", text=text)
            case Thinking(text, signature):
                yield from self._begin(type="thinking", thinking="", signature="")
                yield self._delta(type="thinking_delta", thinking=text)
                yield self._delta(type="signature_delta", signature=signature)
                yield from self._close()
            case ToolCall(name, arguments, id):
                text = json.dumps(arguments)
                yield from self._begin(type="tool_use", id=id, name=name, input={})
                yield self._delta(type="input_json_delta", partial_json=text[: len(text) // 2])
                if not isinstance(step, HalfToolCall):
                    yield self._delta(type="input_json_delta", partial_json=text[len(text) // 2 :])
                    yield from self._close()
            case StreamError(status, message):
                yield _event(**error(status, message))
            case Stop(reason):
                yield from self._close()
                yield _event(
                    "message_delta",
                    delta={"stop_reason": STOP_REASONS[reason], "stop_sequence": None},
                    usage={"output_tokens": self.usage.output},
                )
                yield _event("message_stop")

    def _begin(self, **block):
        yield from self._close()
        self.index += 1
        self.open = block["type"]
        yield _event("content_block_start", index=self.index, content_block=block)

    def _delta(self, **delta):
        return _event("content_block_delta", index=self.index, delta=delta)

    def _close(self):
        if self.open:
            self.open = None
            yield _event("content_block_stop", index=self.index)
