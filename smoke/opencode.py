"""OpenCode, which can speak Chat, Messages or Responses."""

import json

from e2e.kit.script import ToolCall
from smoke.agents import Agent
from smoke.prerequisites import TOOLS, Prerequisite

SWITCHES = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
PACKAGES = {
    "chat": "@ai-sdk/openai-compatible",
    "anthropic": "@ai-sdk/anthropic",
    "responses": "@ai-sdk/openai",
}


class OpenCode(Agent):
    prerequisite = Prerequisite(
        "TALLYGATE_SMOKE_OPENCODE",
        "opencode/node_modules/.bin/opencode",
        f"npm install --prefix ${TOOLS}/opencode opencode-ai",
    )
    quiet = dict.fromkeys([f"OPENCODE_DISABLE_{what}" for what in SWITCHES], "1")

    def __init__(self, protocol):
        super().__init__()
        self.protocol = protocol

    def launch(self, url, token, prompt):
        provider = {
            "npm": PACKAGES[self.protocol],
            "options": {"baseURL": f"{url}/v1", "apiKey": token},
            "models": {"default": {"limit": {"context": 200_000, "output": 32_000}}},
        }
        config = {"permission": {"bash": "allow"}, "provider": {"tallygate": provider}}
        # Without a title, it makes one more request to think of one.
        arguments = ["run", "-m", "tallygate/default", "--title", "smoke", "--format", "json"]
        return [*arguments, prompt], {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}

    def shell_call(self, command):
        return ToolCall("bash", {"command": command, "description": "Add a line"})

    def final_text(self, stdout):
        events = map(json.loads, stdout.splitlines())
        return [event["part"]["text"] for event in events if event["type"] == "text"][-1]
