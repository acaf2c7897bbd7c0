"""OpenAI Chat Completions."""

from collections.abc import Mapping, Sequence

from gateway.protocols.chat import errors
from gateway.protocols.chat.call import write_call
from gateway.protocols.chat.encoder import ChatEncoder
from gateway.protocols.chat.request import read_request
from gateway.protocols.codec import (
    Call,
    Codec,
    Encoder,
    Endpoint,
    ListedModel,
    Problem,
    Refusal,
    Target,
)
from gateway.protocols.conversation import Json, Request
from gateway.protocols.wire_json import present


class ChatCodec(Codec):
    name = "chat"

    def endpoint(self, path: str) -> Endpoint | None:
        return Endpoint("generate") if path == "/v1/chat/completions" else None

    def parse(self, body: Json, headers: Mapping[str, str], endpoint: Endpoint) -> Request:
        return read_request(body)

    def encoder(self, request: Request) -> Encoder:
        options = request.native.get("stream_options") or {}
        return ChatEncoder(include_usage=bool(options.get("include_usage")))

    def refuse(self, problem: Problem) -> Refusal:
        return errors.refusal(problem)

    def token_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}

    def model_list(self, models: Sequence[ListedModel]) -> Json:
        data = [
            {"id": model.id, "object": "model", "created": 0, "owned_by": "tallygate"}
            | present(context_length=model.context, max_completion_tokens=model.max_output)
            for model in models
        ]
        return {"object": "list", "data": data}

    def call(self, request: Request, target: Target) -> Call:
        return write_call(request, target)

    def credentials(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}
