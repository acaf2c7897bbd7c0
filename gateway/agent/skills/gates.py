"""Whether a skill can work here."""

import shutil
import sys
from collections.abc import Mapping
from typing import Any

from gateway.agent.launcher import COMMAND
from gateway.agent.skills.manifest import Gates, snake_case
from gateway.config.resolved import Config


def passes(gates: Gates, environ: Mapping[str, str], config: Config, *, sandboxed: bool) -> bool:
    def installed(program: str) -> bool:
        if sandboxed and program == COMMAND:  # even if it is on the PATH, the ledger is not there
            return False
        return bool(shutil.which(program, path=environ.get("PATH")))

    systems = {name.lower().replace("macos", "darwin") for name in gates.os}
    if systems and sys.platform not in systems:
        return False
    needs = gates.requires
    return gates.always or (
        all(map(installed, needs.bins))
        and (not needs.any_bins or any(map(installed, needs.any_bins)))
        and all(environ.get(name) for name in needs.env)
        and all(_setting(config, path) for path in needs.config)
    )


def _setting(config: Config, path: str) -> Any:
    value: Any = config.public | {"agent": config.agent.model_dump()}
    for step in path.split("."):
        value = value.get(step, value.get(snake_case(step))) if isinstance(value, dict) else None
    return value
