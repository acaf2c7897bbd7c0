"""OpenAI Chat Completions, with the `reasoning_content` that compatible servers add."""

import base64
import json
import time
import uuid

from e2e.kit.script import HalfToolCall, Stop, StreamError, Text, Thinking, ToolCall, Turn

PATH = "chat/completions"
FINISH_REASONS = {"end": "stop", "tools": "tool_calls", "length": "length"}
ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


def key(headers):
    return headers.get("authorization", "").removeprefix("Bearer ")


def tools(body):
    return [tool["function"]["name"] for tool in body.get("tools", [])]


def turns(body):
    return [_turn(message) for message in body["messages"]]


def _turn(message):
    turn = Turn(message["role"])
    content = message.get("content") or ""
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match part:
            case {"type": "text", "text": text}:
                turn.text += text
            case {"type": "image_url", "image_url": {"url": url}}:
                media_type, data = url.removeprefix("data:").split(";base64,")
                turn.images.append((media_type, base64.b64decode(data)))
    for call in message.get("tool_calls") or []:
        function = call["function"]
        turn.calls.append(ToolCall(function["name"], json.loads(function["arguments"]), call["id"]))
    if turn.role == "tool":
        return Turn("user", results={message["tool_call_id"]: turn.text})
    return turn


def error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = ERROR_CODES.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _data(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n"


class Writer:
    def __init__(self, body, usage):
        self.usage = usage if body.get("stream_options", {}).get("include_usage") else None
        self.calls = 0
        self.envelope = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": body["model"],
        }

    def start(self):
        yield self._chunk(role="assistant", content="")

    def write(self, step):
        match step:
            case Text(text):
                yield self._chunk(content=text)
            case Thinking(text):
                yield self._chunk(reasoning_content=text)
            case ToolCall(name, arguments, id):
                text = json.dumps(arguments)
                self.calls += 1
                yield self._call(id=id, type="function", function={"name": name, "arguments": ""})
                yield self._call(function={"arguments": text[: len(text) // 2]})
                if not isinstance(step, HalfToolCall):
                    yield self._call(function={"arguments": text[len(text) // 2 :]})
            case StreamError(status, message):
                yield _data(error(status, message))
            case Stop(reason):
                yield self._chunk(finish_reason=FINISH_REASONS[reason])
                if self.usage:
                    yield _data({**self.envelope, "choices": [], "usage": self._usage()})
                yield "data: [DONE]\n\n"

    def _chunk(self, finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _data({**self.envelope, "choices": [choice]})

    def _call(self, **fields):
        return self._chunk(tool_calls=[{"index": self.calls - 1, **fields}])

    def _usage(self):
        prompt = self.usage.input + self.usage.cache_read
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self.usage.output,
            "total_tokens": prompt + self.usage.output,
            "prompt_tokens_details": {"cached_tokens": self.usage.cache_read},
        }
