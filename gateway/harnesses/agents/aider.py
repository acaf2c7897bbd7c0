import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import Edit, Harness, Launch, Link, User, known, under


def _options(link: Link) -> dict[str, str]:
    return {
        "model": f"openai/{link.model}",
        "openai-api-base": link.v1,
        "openai-api-key": link.token,
    }


def _metadata(link: Link) -> dict[str, Any]:
    sizes = known(max_input_tokens=link.context, max_output_tokens=link.max_output)
    return {f"openai/{link.model}": {"litellm_provider": "openai", "mode": "chat", **sizes}}


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    # As options, since the project's .env outranks OPENAI_API_BASE and OPENAI_API_KEY.
    file = folder / "metadata.json"
    options = _options(link) | {"model-metadata-file": str(file)}
    env = {f"AIDER_{name.upper().replace('-', '_')}": value for name, value in options.items()}
    return Launch(
        arguments, env, unset=["OPENAI_BASE_URL"], files={file: json.dumps(_metadata(link))}
    )


def lasting(link: Link, user: User) -> list[Edit]:
    return [
        Edit(user.home / ".aider.conf.yml", "yaml", under((), _options(link))),
        Edit(user.home / ".aider.model.metadata.json", "json", under((), _metadata(link))),
    ]


HARNESS = Harness("aider", "Aider", "chat", "aider", launch, lasting, run_for_real="0.86.2")
