import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import Edit, Harness, Launch, Link, User, known, under


def _model(link: Link) -> dict[str, Any]:
    return known(
        provider="custom",
        default=link.model,
        base_url=link.v1,
        api_key=link.token,
        api_mode="chat_completions",
        context_length=link.context,
        max_tokens=link.max_output,
    )


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    # A managed config is laid over the user's, setting by setting. JSON is YAML too.
    config = json.dumps({"model": _model(link), "fallback_providers": []}, ensure_ascii=False)
    return Launch(
        arguments,
        {"HERMES_MANAGED_DIR": str(folder)},
        unset=["HERMES_INFERENCE_MODEL", "HERMES_INFERENCE_PROVIDER", "OPENAI_BASE_URL"],
        files={folder / "config.yaml": config},
    )


def lasting(link: Link, user: User) -> list[Edit]:
    file = user.folder("HERMES_HOME", ".hermes") / "config.yaml"
    return [Edit(file, "yaml", under(("model",), _model(link)))]


HARNESS = Harness("hermes", "Hermes", "chat", "hermes", launch, lasting, run_for_real="0.19.0")
