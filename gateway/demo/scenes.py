"""The demo's script: who the providers are, what each task asks, and what goes wrong."""

from dataclasses import dataclass
from typing import Literal

Protocol = Literal["anthropic", "chat"]


@dataclass(frozen=True)
class Provider:
    name: str
    protocol: Protocol
    model: str
    input_usd: float  # per million tokens
    output_usd: float

    @property
    def candidate(self) -> str:
        return f"{self.name}/{self.model}"

    @property
    def models(self) -> list[str]:
        return [self.model, f"{self.model}-coder", f"{self.model}-preview"]


@dataclass(frozen=True)
class Says:
    text: str
    then_dies: bool = False


@dataclass(frozen=True)
class Refuses:
    status: int
    error_type: str
    message: str
    retry_after_s: int | None = None

    @property
    def body(self) -> dict[str, object]:
        return {"type": "error", "error": {"type": self.error_type, "message": self.message}}

    @property
    def headers(self) -> dict[str, str]:
        return {"retry-after": str(self.retry_after_s)} if self.retry_after_s else {}


Reply = Says | Refuses


@dataclass(frozen=True)
class Scene:
    task: str
    title: str
    question: str
    moral: str
    # What each provider does when called, in order. Whom to call is up to the gateway.
    replies: dict[Provider, list[Reply]]
    fails: bool = False


A = Provider("scripted-a", "anthropic", "large", 3, 15)
B = Provider("scripted-b", "chat", "medium", 1, 4)
C = Provider("scripted-c", "chat", "small", 0.25, 1)
CHAIN = [A, B, C]
FREE = Provider("scripted-free", "chat", "tiny", 0, 0)  # only `--console` has it
PROVIDERS = [*CHAIN, FREE]

# Coding agents send thousands of tokens ahead of each question, and the bill should look like it.
SYSTEM_PROMPT = "You are a coding agent. Read the code before you change it, and be brief.\n" * 600

SCENES = [
    Scene(
        task="fix-login",
        title="a provider dies in mid-answer",
        question="Why does the login test fail only on CI?",
        moral="The client saw one unbroken answer, written by two providers.",
        replies={
            A: [
                Says(
                    "CI runs in UTC and your laptop does not. The session's expiry is written in "
                    "local time and",
                    then_dies=True,
                ),
                Refuses(529, "overloaded_error", "Overloaded"),
            ],
            B: [
                Says(
                    " read back as UTC, so on CI it has passed before the test logs in. Store "
                    "it with datetime.now(UTC)."
                )
            ],
        },
    ),
    Scene(
        task="release-notes",
        title="a rate limit",
        question="Write the release note for that fix.",
        moral="The client never saw the 429, and no call went to a cooling provider.",
        replies={
            B: [Refuses(429, "rate_limit_exceeded", "Rate limit reached", retry_after_s=120)],
            C: [Says("Fixed: sessions no longer expire early on servers in another time zone.")],
        },
    ),
    Scene(
        task="add-index",
        title="the last provider drops the line, then repeats itself",
        question="Which index would speed up the orders page?",
        moral='It resumed with "sorts by date, so add" again, which was trimmed.',
        replies={
            C: [
                Says("The page filters by customer and sorts by date, so add", then_dies=True),
                Says("sorts by date, so add one index on (customer_id, created_at DESC)."),
            ],
        },
    ),
    Scene(
        task="nightly-audit",
        title="nobody is left",
        question="Are any of our dependencies out of date?",
        moral="The client got a proper error that tells each step, never a cut answer.",
        replies={
            C: [
                Says("Three are. The oldest is", then_dies=True),
                Refuses(403, "permission_error", "Account suspended"),
            ],
        },
        fails=True,
    ),
]
