"""Which of a provider's models to try first for a coding agent, going by their names."""

import re
from collections.abc import Iterable

# Families that drive agents at an everyday price, in order.
FAMILIES = [
    re.compile(pattern)
    for pattern in (
        r"claude-sonnet",
        r"^gpt-([5-9]|\d\d)(\.\d+)?$",
        r"kimi-k\d",
        r"coder|devstral|-code\b",
        r"glm-\d",
        r"deepseek-(chat|v\d)",
        r"minimax-m\d",
        r"gemini-[\d.]+-pro",
        r"gemini-[\d.]+-flash",
        r"grok-\d",
        r"gpt-oss",
        r"qwen|mistral-(large|medium)",
        r"llama|instruct|chat",
    )
]
NOT_FOR_CHAT = re.compile(
    r"embed|rerank|whisper|tts|speech|audio|transcribe|realtime|image|dall-e|imagen|veo-|sora"
    r"|moderation|guard|\bocr|\bbge-|minilm|-base\b"
)
VERSION = re.compile(r"(?<![\d.])(\d)(?:[.-](\d{1,2})(?![\db]))?(?![\db])")
# For when a provider cannot be asked.
USUAL_MODELS = {
    "anthropic": "claude-sonnet-4-5",
    "deepseek": "deepseek-chat",
    "google": "gemini-2.5-pro",
    "groq": "openai/gpt-oss-120b",
    "mistral": "mistral-large-latest",
    "openai": "gpt-5",
    "openrouter": "moonshotai/kimi-k2",
}


def best_first(names: Iterable[str]) -> list[str]:
    usable = [n for n in names if n and n.isprintable() and n == n.strip()]
    return sorted((n for n in usable if not NOT_FOR_CHAT.search(_short(n))), key=_rank)


def _short(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _rank(name: str) -> tuple[int, int, int, int]:
    short = _short(name)
    family = next((n for n, each in enumerate(FAMILIES) if each.search(short)), len(FAMILIES))
    version = VERSION.search(short)
    major, minor = map(int, version.groups("0")) if version else (0, 0)
    return family, -major, -minor, len(short)
