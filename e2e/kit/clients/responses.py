import base64
import json

import openai
from openai.lib.streaming.responses import ResponseStreamState

from e2e.kit.clients.base import LOOPBACK, TOOL_SCHEMA, Answer, Conversation, Refused
from e2e.kit.script import ToolCall, Usage

OUTLINE = {"message": "text", "reasoning": "thinking", "function_call": "call"}
INCOMPLETE = {"max_output_tokens": "length"}


class ResponsesConversation(Conversation):
    def sdk(self):
        url = f"{self.url}/v1"
        http = openai.DefaultHttpxClient(**LOOPBACK)
        return openai.OpenAI(base_url=url, api_key=self.token, max_retries=0, http_client=http)

    def add_question(self, text, images):
        content = [_image(*image) for image in images] + [{"type": "input_text", "text": text}]
        self.history.append({"role": "user", "content": content})

    def add_results(self, results):
        for id, text in results.items():
            self.history.append({"type": "function_call_output", "call_id": id, "output": text})

    def send(self, stream, on_text):
        answer = Answer()
        try:
            with self.sdk() as sdk:
                raw = sdk.responses.with_raw_response.create(**self._request(stream))
                response = raw.parse()
                if stream:
                    with response as events:
                        response = _fold(events, answer, on_text)
        except openai.APIStatusError as error:
            raise Refused(error.status_code, error.response.headers, error.body, answer) from error
        if response.status == "failed":
            raise Refused(raw.status_code, raw.headers, response.error.to_dict(), answer)
        items = [item.to_dict() for item in response.output]
        self.history += items
        calls = [item for item in items if item["type"] == "function_call"]
        details = response.incomplete_details
        return Answer(
            operation=raw.headers["x-tallygate-operation"],
            text=response.output_text,
            thinking="".join(part["text"] for item in items for part in item.get("summary", [])),
            calls=[ToolCall(c["name"], json.loads(c["arguments"]), c["call_id"]) for c in calls],
            stop=INCOMPLETE[details.reason] if details else "tools" if calls else "end",
            usage=_usage(response.usage),
            outline=answer.outline,
        )

    def _request(self, stream):
        tools = [
            {"type": "function", "name": name, "parameters": TOOL_SCHEMA, "strict": False}
            for name in self.tools
        ]
        return {
            "model": self.model,
            "instructions": self.system or openai.omit,
            "input": self.history,
            "tools": tools or openai.omit,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "stream": stream,
        }


def _image(media_type, data):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _usage(usage):
    cached = usage.input_tokens_details.cached_tokens
    return Usage(usage.input_tokens - cached, usage.output_tokens, cached)


def _fold(events, answer, on_text):
    # The SDK's own state refuses events that are out of order.
    state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
    response = None
    for event in events:
        state.handle_event(event)
        match event.type:
            case "response.created":
                answer.outline.append("start")
            case "response.output_item.added":
                answer.outline.append(OUTLINE[event.item.type])
            case "response.output_text.delta":
                answer.text += event.delta
                on_text(answer.text)
            case "response.completed" | "response.incomplete":
                answer.outline.append("end")
                response = event.response
                assert response.output_text == answer.text
            case "response.failed":
                response = event.response
    assert response, "the stream has no ending"
    return response
