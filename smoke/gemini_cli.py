"""Google's Gemini CLI, as an agent for the smoke checks."""

import json

from e2e.kit.script import ToolCall
from smoke.agents import Agent
from smoke.prerequisites import TOOLS, Prerequisite

SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False},
}


class GeminiCli(Agent):
    prerequisite = Prerequisite(
        "TALLYGATE_SMOKE_GEMINI",
        "gemini/node_modules/.bin/gemini",
        f"npm install --prefix ${TOOLS}/gemini @google/gemini-cli",
    )
    quiet = dict.fromkeys(["GEMINI_TELEMETRY_ENABLED"], "false")

    def run(self, arguments, env, home, folder):
        (home / ".gemini").mkdir(exist_ok=True)
        (home / ".gemini" / "settings.json").write_text(json.dumps(SETTINGS))
        return super().run(arguments, env, home, folder)

    def launch(self, url, token, prompt):
        # With no model named, it first asks for one in a request of its own.
        arguments = ["-p", prompt, "-m", "gemini-3.8-flash", "--output-format", "stream-json"]
        env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": token}
        return [*arguments, "--approval-mode", "yolo"], env | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def shell_call(self, command):
        return ToolCall("run_shell_command", {"command": command})

    def final_text(self, stdout):
        text = ""
        for event in map(json.loads, stdout.splitlines()):
            if event["type"] == "tool_result":
                text = ""
            elif event["type"] == "message" and event["role"] == "assistant":
                text += event["content"]
        return text
