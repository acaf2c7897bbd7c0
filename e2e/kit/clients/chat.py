import base64
import json

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from e2e.kit.clients.base import LOOPBACK, TOOL_SCHEMA, Answer, Conversation, Refused
from e2e.kit.script import ToolCall, Usage

STOPS = {"stop": "end", "tool_calls": "tools", "length": "length"}


class ChatConversation(Conversation):
    def sdk(self):
        url = f"{self.url}/v1"
        http = openai.DefaultHttpxClient(**LOOPBACK)
        return openai.OpenAI(base_url=url, api_key=self.token, max_retries=0, http_client=http)

    def add_question(self, text, images):
        content = [_image(*image) for image in images] + [{"type": "text", "text": text}]
        self.history.append({"role": "user", "content": content})

    def add_results(self, results):
        for id, text in results.items():
            self.history.append({"role": "tool", "tool_call_id": id, "content": text})

    def send(self, stream, on_text):
        answer = Answer()
        response = None
        try:
            with self.sdk() as sdk:
                response = sdk.chat.completions.with_raw_response.create(**self._request(stream))
                completion = response.parse()
                if stream:
                    with completion as chunks:
                        completion = _fold(chunks, answer, on_text)
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:
            response = response or error.response
            raise Refused(response.status_code, response.headers, error.body, answer) from error
        [choice] = completion.choices
        calls = [(call.id, call.function) for call in choice.message.tool_calls or []]
        self._remember(choice.message, calls)
        return Answer(
            operation=response.headers["x-tallygate-operation"],
            text=choice.message.content or "",
            thinking=getattr(choice.message, "reasoning_content", None) or "",
            calls=[ToolCall(f.name, json.loads(f.arguments), id) for id, f in calls],
            stop=STOPS[choice.finish_reason],
            usage=_usage(completion.usage),
            outline=answer.outline,
        )

    def _request(self, stream):
        system = [{"role": "system", "content": self.system}] if self.system else []
        tools = [
            {"type": "function", "function": {"name": name, "parameters": TOOL_SCHEMA}}
            for name in self.tools
        ]
        return {
            "model": self.model,
            "messages": system + self.history,
            "tools": tools or openai.omit,
            "stream": stream,
            "stream_options": {"include_usage": True} if stream else openai.omit,
        }

    def _remember(self, said, calls):
        message = {"role": "assistant", "content": said.content}
        if details := getattr(said, "reasoning_details", None):
            message["reasoning_details"] = details
        if calls:
            message["tool_calls"] = [
                {
                    "id": id,
                    "type": "function",
                    "function": {"name": f.name, "arguments": f.arguments},
                }
                for id, f in calls
            ]
        self.history.append(message)


def _image(media_type, data):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _usage(usage):
    details = usage.prompt_tokens_details
    cached = (details and details.cached_tokens) or 0
    return Usage(usage.prompt_tokens - cached, usage.completion_tokens, cached)


def _fold(chunks, answer, on_text):
    state = ChatCompletionStreamState()
    id = None
    for chunk in chunks:
        state.handle_chunk(chunk)
        if chunk.id != id:
            id = chunk.id
            answer.outline.append("start")
        for choice in chunk.choices:
            _note(choice, answer, on_text)
    return state.current_completion_snapshot


def _note(choice, answer, on_text):
    delta = choice.delta
    if getattr(delta, "reasoning_content", None) and answer.outline[-1] != "thinking":
        answer.outline.append("thinking")
    if delta.content:
        if answer.outline[-1] != "text":
            answer.outline.append("text")
        answer.text += delta.content
        on_text(answer.text)
    answer.outline += ["call" for call in delta.tool_calls or [] if call.id]
    if choice.finish_reason:
        answer.outline.append("end")
