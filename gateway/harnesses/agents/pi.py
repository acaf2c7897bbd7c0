import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.harnesses.declaration import PROVIDER, Edit, Harness, Launch, Link, User, known, under

# Pi's own defaults, which an extension must spell out.
USUAL_CONTEXT, USUAL_OUTPUT = 128_000, 16_384


def _provider(link: Link) -> dict[str, Any]:
    context = link.context or USUAL_CONTEXT
    model = known(
        id=link.model,
        name=link.model,
        reasoning=True,
        input=["text", "image"],
        cost=dict.fromkeys(["input", "output", "cacheRead", "cacheWrite"], 0),
        contextWindow=context,
        maxTokens=link.max_output or min(USUAL_OUTPUT, context // 4),
    )
    return known(baseUrl=link.v1, api="openai-completions", apiKey=link.token, models=[model])


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    file = folder / f"{PROVIDER}.js"
    code = (
        f'export default (pi) => pi.registerProvider("{PROVIDER}", {json.dumps(_provider(link))});'
    )
    ours = ["--extension", str(file), "--provider", PROVIDER, "--model", link.model]
    return Launch([*ours, *arguments], files={file: code})


def lasting(link: Link, user: User) -> list[Edit]:
    folder = user.folder("PI_CODING_AGENT_DIR", ".pi/agent")
    choice = {"defaultProvider": PROVIDER, "defaultModel": link.model}
    return [
        Edit(folder / "models.json", "json", {("providers", PROVIDER): _provider(link)}),
        Edit(folder / "settings.json", "json", under((), choice)),
    ]


HARNESS = Harness("pi", "Pi", "chat", "pi", launch, lasting, run_for_real="1.10.0")
