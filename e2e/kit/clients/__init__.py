"""The client's side of each protocol, through its vendor's SDK with retries off."""

from e2e.kit.clients.anthropic import AnthropicConversation
from e2e.kit.clients.chat import ChatConversation
from e2e.kit.clients.gemini import GeminiConversation
from e2e.kit.clients.responses import ResponsesConversation

CONVERSATIONS = {
    "anthropic": AnthropicConversation,
    "chat": ChatConversation,
    "responses": ResponsesConversation,
    "gemini": GeminiConversation,
}
