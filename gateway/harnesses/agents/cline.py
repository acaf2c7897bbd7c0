import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import Edit, Harness, Launch, Link, User, known, under

KIND = "openai-compatible"  # a provider under a name of our own is listed, but cannot run
HEADING = {"version": 1, "lastUsedProvider": KIND}
UPDATED_AT = "2026-01-01T00:00:00.000Z"  # required; fixed, so that connecting twice changes nothing


def _provider(link: Link) -> dict[str, Any]:
    settings = known(
        provider=KIND,
        apiKey=link.token,
        model=link.model,
        baseUrl=link.v1,
        contextWindow=link.context,
        maxTokens=link.max_output,
    )
    return {"settings": settings, "updatedAt": UPDATED_AT, "tokenSource": "manual"}


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    file = folder / "providers.json"
    env = {
        "CLINE_PROVIDER_SETTINGS_PATH": str(file),
        # A hub that is already running would put the user's own provider in its place.
        "CLINE_SESSION_BACKEND_MODE": "local",
        "CLINE_HUB_DISCOVERY_PATH": str(folder / "hub.json"),
    }
    providers = HEADING | {"providers": {KIND: _provider(link)}}
    return Launch(arguments, env, files={file: json.dumps(providers)})


def lasting(link: Link, user: User) -> list[Edit]:
    data = user.environ.get("CLINE_DATA_DIR") or user.folder("CLINE_DIR", ".cline") / "data"
    settings = under((), HEADING) | {("providers", KIND): _provider(link)}
    file = Path(data, "settings", "providers.json")
    return [Edit(file, "json", settings, essential=["version"], stamps=["updatedAt"])]


HARNESS = Harness("cline", "Cline", "chat", "cline", launch, lasting, run_for_real="3.0.76")
