import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import PROVIDER, Edit, Harness, Launch, Link, User, under
from ledger.errors import UserError

INLINE = "OPENCODE_CONFIG_CONTENT"  # laid over the user's files
USUAL_OUTPUT = 32_000


def _provider(link: Link) -> dict[str, Any]:
    model: dict[str, Any] = {"name": link.model}
    if link.context:  # it takes both limits or neither, and compacts at their difference
        output = link.max_output or min(USUAL_OUTPUT, link.context // 4)
        model["limit"] = {"context": link.context, "output": output}
    return {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Tallygate",
        "options": {"baseURL": link.v1, "apiKey": link.token},
        "models": {link.model: model},
    }


def _choice(link: Link) -> dict[str, str]:
    return dict.fromkeys(["model", "small_model"], f"{PROVIDER}/{link.model}")


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    try:
        config = json.loads(user.environ.get(INLINE) or "{}") | _choice(link)
        config["provider"] = config.get("provider", {}) | {PROVIDER: _provider(link)}
    except (ValueError, TypeError) as error:
        raise UserError(f"{INLINE} should hold a JSON object; correct or unset it") from error
    return Launch(arguments, {INLINE: json.dumps(config)})


def lasting(link: Link, user: User) -> list[Edit]:
    file = user.folder("XDG_CONFIG_HOME", ".config") / "opencode" / "opencode.json"
    if (commented := file.with_suffix(".jsonc")).exists():  # which outranks the other
        file = commented
    settings = under((), _choice(link)) | {("provider", PROVIDER): _provider(link)}
    return [Edit(file, "json", settings)]


HARNESS = Harness(
    "opencode", "OpenCode", "chat", "opencode", launch, lasting, run_for_real="1.19.5"
)
