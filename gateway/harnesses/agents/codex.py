import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import (
    PROVIDER,
    TOKEN_VARIABLE,
    Edit,
    Harness,
    Launch,
    Link,
    User,
    known,
    under,
)


def _choice(link: Link) -> dict[str, Any]:
    return known(model=link.model, model_provider=PROVIDER, model_context_window=link.context)


def _provider(link: Link) -> dict[str, Any]:
    # It retries a failed stream anyway, and the two kinds of retry multiply.
    return known(name="Tallygate", base_url=link.v1, wire_api="responses", request_max_retries=0)


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    provider = _provider(link) | {"env_key": TOKEN_VARIABLE}
    settings = _choice(link) | {f"model_providers.{PROVIDER}.{k}": v for k, v in provider.items()}
    ours = [f"--config={k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.items()]
    return Launch([*ours, *arguments], {TOKEN_VARIABLE: link.token})


def lasting(link: Link, user: User) -> list[Edit]:
    provider = _provider(link) | {"http_headers": {"Authorization": f"Bearer {link.token}"}}
    settings = under((), _choice(link)) | {("model_providers", PROVIDER): provider}
    return [Edit(user.folder("CODEX_HOME", ".codex") / "config.toml", "toml", settings)]


HARNESS = Harness("codex", "Codex", "responses", "codex", launch, lasting, run_for_real="0.177.3")
