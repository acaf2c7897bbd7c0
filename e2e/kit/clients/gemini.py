import ssl

import httpx
from google import genai
from google.genai import errors, types

from e2e.kit.clients.base import LOOPBACK, TOOL_SCHEMA, Answer, Conversation, Refused
from e2e.kit.script import ToolCall, Usage

STOPS = {"STOP": "end", "MAX_TOKENS": "length"}
# Unless it is given a context, each SDK client loads the certificates three times.
NO_CERTIFICATES = dict.fromkeys(["verify", "ssl"], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


class GeminiConversation(Conversation):
    def sdk(self, on_response=lambda response: None):
        http = httpx.Client(**LOOPBACK, event_hooks={"response": [on_response]})
        options = {"base_url": self.url, "httpx_client": http}
        options["async_client_args"] = NO_CERTIFICATES | {"trust_env": False}
        return genai.Client(api_key=self.token, vertexai=False, http_options=options)

    def add_question(self, text, images):
        parts = [types.Part.from_bytes(mime_type=kind, data=data) for kind, data in images]
        self.history.append(types.Content(role="user", parts=[*parts, types.Part(text=text)]))

    def add_results(self, results):
        calls = [part.function_call for part in self.history[-1].parts if part.function_call]
        names = {call.id: call.name for call in calls}
        parts = [
            types.Part(
                function_response={"id": id, "name": names[id], "response": {"output": text}}
            )
            for id, text in results.items()
        ]
        self.history.append(types.Content(role="user", parts=parts))

    def send(self, stream, on_text):
        answer, parts, responses = Answer(), [], []
        functions = [{"name": name, "parameters_json_schema": TOOL_SCHEMA} for name in self.tools]
        config = {
            "system_instruction": self.system,
            "tools": [{"function_declarations": functions}] if functions else None,
            "automatic_function_calling": {"disable": True},
        }
        request = {"model": self.model, "contents": self.history, "config": config}
        try:
            with self.sdk(responses.append) as sdk:
                if stream:
                    for chunk in sdk.models.generate_content_stream(**request):
                        parts += _read(chunk, answer, on_text)
                else:
                    parts = _read(sdk.models.generate_content(**request), answer, lambda text: None)
                    answer.outline = []
        except errors.APIError as error:
            status, headers = responses[0].status_code, responses[0].headers
            raise Refused(status, headers, error.details["error"], answer) from error
        finally:
            for response in responses:
                response.close()
        self.history.append(types.Content(role="model", parts=parts))
        answer.operation = responses[0].headers["x-tallygate-operation"]
        return answer


def _read(chunk, answer, on_text):
    """Adds one chunk to the answer, and returns its parts."""
    (candidate,) = chunk.candidates
    answer.outline = answer.outline or ["start"]
    for part in candidate.content.parts:
        if call := part.function_call:
            answer.outline.append("call")
            answer.calls.append(ToolCall(call.name, call.args, call.id))
        elif part.text:
            kind = "thinking" if part.thought else "text"
            if answer.outline[-1] != kind:
                answer.outline.append(kind)
            setattr(answer, kind, getattr(answer, kind) + part.text)
            if kind == "text":
                on_text(answer.text)
    if candidate.finish_reason:
        answer.outline.append("end")
        stop = STOPS[candidate.finish_reason.value]
        answer.stop = "tools" if answer.calls and stop == "end" else stop
        usage = chunk.usage_metadata
        cached = usage.cached_content_token_count or 0
        output = usage.candidates_token_count + (usage.thoughts_token_count or 0)
        answer.usage = Usage(usage.prompt_token_count - cached, output, cached)
    return candidate.content.parts
