import base64

import anthropic

from e2e.kit.clients.base import LOOPBACK, TOOL_SCHEMA, Answer, Conversation, Refused
from e2e.kit.script import ToolCall, Usage

STOPS = {"end_turn": "end", "tool_use": "tools", "max_tokens": "length"}


class AnthropicConversation(Conversation):
    def sdk(self):
        http = anthropic.DefaultHttpxClient(**LOOPBACK)
        return anthropic.Anthropic(
            base_url=self.url, api_key=self.token, max_retries=0, http_client=http
        )

    def add_question(self, text, images):
        content = [_image(*image) for image in images] + [{"type": "text", "text": text}]
        self.history.append({"role": "user", "content": content})

    def add_results(self, results):
        content = [
            {"type": "tool_result", "tool_use_id": id, "content": text}
            for id, text in results.items()
        ]
        self.history.append({"role": "user", "content": content})

    def send(self, stream, on_text):
        answer = Answer()
        request = {
            "model": self.model,
            "max_tokens": 4096,
            "system": self.system or anthropic.omit,
            "messages": self.history,
            "tools": [{"name": n, "input_schema": TOOL_SCHEMA} for n in self.tools]
            or anthropic.omit,
        }
        try:
            with self.sdk() as sdk:
                if stream:
                    headers, message = _stream(sdk, request, answer, on_text)
                else:
                    response = sdk.messages.with_raw_response.create(**request)
                    headers, message = response.headers, response.parse()
        except anthropic.APIStatusError as error:
            status, headers = error.response.status_code, error.response.headers
            raise Refused(status, headers, error.body["error"], answer) from error
        blocks = [block.to_dict(exclude_none=True) for block in message.content]
        self.history.append({"role": "assistant", "content": blocks})
        usage = message.usage
        return Answer(
            operation=headers["x-tallygate-operation"],
            text="".join(b.text for b in message.content if b.type == "text"),
            thinking="".join(b.thinking for b in message.content if b.type == "thinking"),
            calls=[
                ToolCall(b.name, b.input, b.id) for b in message.content if b.type == "tool_use"
            ],
            stop=STOPS[message.stop_reason],
            usage=Usage(
                usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens or 0
            ),
            outline=answer.outline,
        )


def _image(media_type, data):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def _stream(sdk, request, answer, on_text):
    with sdk.messages.stream(**request) as stream:
        for event in stream:
            match event.type:
                case "message_start":
                    answer.outline.append("start")
                case "content_block_start":
                    kind = event.content_block.type
                    answer.outline.append("call" if kind == "tool_use" else kind)
                case "text":
                    answer.text += event.text
                    on_text(answer.text)
                case "message_stop":
                    answer.outline.append("end")
        return stream.response.headers, stream.get_final_message()
