"""What a conversation looks like to a test, whatever its protocol."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from e2e.kit.script import ToolCall, Usage

# No proxy from the environment, and no time spent loading certificates for plain HTTP.
LOOPBACK = {"trust_env": False, "verify": False, "timeout": 30}
TOOL_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


@dataclass
class Answer:
    operation: str = ""
    text: str = ""
    thinking: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stop: str | None = None
    usage: Usage | None = None
    # `start`, `text`, `thinking`, `call` and `end`, once for each that the client saw begin.
    outline: list[str] = field(default_factory=list)


class Refused(Exception):
    """The SDK raised the protocol's error. `status` is 200 where it came inside the stream."""

    def __init__(self, status, headers, error, partial):
        super().__init__(f"{status}: {error}")
        self.status = status
        self.headers = headers
        self.error = error
        self.partial = partial


class Conversation(ABC):
    def __init__(self, url, token, model, tools=(), system=None):
        self.url = url
        self.token = token
        self.model = model
        self.tools = tools
        self.system = system
        self.history = []

    def ask(self, text="Tell me a story.", images=(), stream=True, on_text=lambda text: None):
        """`on_text` gets the text so far whenever it grows; raising from it hangs up."""
        self.add_question(text, images)
        return self.send(stream, on_text)

    def return_results(self, results):
        """Answers tool calls, given as {call id: text}."""
        self.add_results(results)
        return self.send(True, lambda text: None)

    @abstractmethod
    def add_question(self, text, images): ...

    @abstractmethod
    def add_results(self, results): ...

    @abstractmethod
    def send(self, stream, on_text) -> Answer:
        """Sends the history, and adds the answer to it."""
