import json
from collections.abc import Sequence
from pathlib import Path

from gateway.harnesses.declaration import (
    PROVIDER,
    TOKEN_VARIABLE,
    Harness,
    Launch,
    Link,
    User,
    known,
)


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    provider = {
        "api": "openai-responses",
        "baseURL": link.v1,
        "apiKeyEnv": TOKEN_VARIABLE,
        "models": [known(id=link.model, name=link.model, contextWindow=link.context)],
    }
    configs = {
        "llm-pi-ai": {"providers": {PROVIDER: provider}},
        "agent-default-model": {"provider": PROVIDER, "model": link.model},
    }
    rows = [known(id=row, name=f"@deepseek-ai/dsh-{row}", config=c) for row, c in configs.items()]
    rows += [known(id=row, disabled=True) for row in ("llm-deepseek", "llm-deepseek-account")]
    file = folder / "patch.yml"  # JSON is YAML too
    # `--patch` follows the profile, where that is named by a word.
    words = list(arguments) or ["web"]
    at = 0 if words[0].startswith("-") else 1
    return Launch(
        [*words[:at], "--patch", str(file), *words[at:]],
        {TOKEN_VARIABLE: link.token},
        unset=["DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"],
        files={file: json.dumps(rows, ensure_ascii=False)},
    )


HARNESS = Harness("dsh", "DeepSeek Harness", "responses", "dsh", launch)
