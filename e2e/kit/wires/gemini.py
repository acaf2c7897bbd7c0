"""The Gemini API, as Google's servers speak it."""

import base64
import json
import uuid

from e2e.kit.script import HalfToolCall, Stop, StreamError, Text, Thinking, ToolCall, Turn

PATH = "models/.+:streamGenerateContent"
FINISH_REASONS = {"end": "STOP", "tools": "STOP", "length": "MAX_TOKENS"}
STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    529: "UNAVAILABLE",
}


def key(headers):
    return headers.get("x-goog-api-key", "")


def tools(body):
    groups = body.get("tools", [])
    return [f["name"] for group in groups for f in group.get("functionDeclarations", [])]


def turns(body):
    system = [_turn("system", body["systemInstruction"])] if "systemInstruction" in body else []
    roles = {"user": "user", "model": "assistant"}
    return system + [_turn(roles[content["role"]], content) for content in body["contents"]]


def _turn(role, content):
    turn = Turn(role)
    for part in content["parts"]:
        match part:
            case {"thought": True}:
                pass
            case {"text": text}:
                turn.text += text
            case {"inlineData": blob}:
                media_type = blob.get("mimeType") or blob["mime_type"]
                turn.images.append((media_type, base64.urlsafe_b64decode(blob["data"])))
            case {"functionCall": call}:
                turn.calls.append(ToolCall(call["name"], call["args"], call.get("id")))
            case {"functionResponse": result}:
                (text,) = result["response"].values()
                turn.results[result.get("id", result["name"])] = text
    return turn


def error(status, message):
    name = STATUS_NAMES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}


class Writer:
    def __init__(self, body, usage):
        self.usage = usage
        self.id = uuid.uuid4().hex
        self.signature = {}  # of the last thought, which comes on the part after it

    def start(self):
        return ()

    def write(self, step):
        match step:
            case Text(text):
                yield self._chunk(self._signed(text=text))
            case Thinking(text, signature):
                yield self._chunk({"text": text, "thought": True})
                self.signature = {"thoughtSignature": signature}
            case ToolCall(name, arguments, id):
                call = {"id": id, "name": name, "args": arguments}
                frame = self._chunk(self._signed(functionCall=call))
                yield frame[: frame.index('"args"')] if isinstance(step, HalfToolCall) else frame
            case StreamError(status, message):
                yield json.dumps(error(status, message), indent=2) + "\n"
            case Stop(reason):
                yield self._chunk(self._signed(text=""), FINISH_REASONS[reason])

    def _signed(self, **part):
        signature, self.signature = self.signature, {}
        return part | signature

    def _chunk(self, part, finish=None):
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0}
        prompt = self.usage.input + self.usage.cache_read
        usage = {"promptTokenCount": prompt, "totalTokenCount": prompt}
        usage["cachedContentTokenCount"] = self.usage.cache_read
        if finish:
            candidate["finishReason"] = finish
            usage["candidatesTokenCount"] = self.usage.output
            usage["totalTokenCount"] += self.usage.output
        chunk = {"candidates": [candidate], "usageMetadata": usage, "responseId": self.id}
        return f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n"
