"""Codex, whose requests take a different shape for each kind of model name."""

import json

from e2e.kit.script import ToolCall
from smoke.agents import Agent
from smoke.prerequisites import TOOLS, Prerequisite

CODEX = Prerequisite(
    "TALLYGATE_SMOKE_CODEX",
    "codex/node_modules/.bin/codex",
    f"npm install --prefix ${TOOLS}/codex @openai/codex",
)
QUIET = ["check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false"]


class Codex(Agent):
    prerequisite = CODEX

    def __init__(self, model=None):
        super().__init__()
        self.model = model
        self.quiet = {}

    def launch(self, url, token, prompt):
        provider = f'{{name="gw",base_url="{url}/v1",env_key="GW_KEY",wire_api="responses"}}'
        settings = [*QUIET, "model_provider=gw", f"model_providers.gw={provider}"]
        settings += [f"model={self.model}"] if self.model else []
        arguments = ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write"]
        arguments += [word for setting in settings for word in ("-c", setting)]
        return [*arguments, prompt], {"GW_KEY": token}

    def shell_call(self, command):
        if self.model:
            return ToolCall("exec_command", {"cmd": command})
        # The default model has a freeform tool in a namespace, as other protocols see it.
        script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
        return ToolCall("functions__exec", {"input": script})

    def final_text(self, stdout):
        return stdout.strip()
