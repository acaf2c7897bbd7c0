"""Every protocol, by name."""

from gateway.protocols.anthropic.codec import AnthropicCodec
from gateway.protocols.chat.codec import ChatCodec
from gateway.protocols.codec import Codec
from gateway.protocols.gemini.codec import GeminiCodec
from gateway.protocols.responses.codec import ResponsesCodec

CODECS: dict[str, Codec] = {
    "anthropic": AnthropicCodec(),
    "chat": ChatCodec(),
    "responses": ResponsesCodec(),
    "gemini": GeminiCodec(),
}
