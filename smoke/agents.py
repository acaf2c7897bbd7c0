"""Real coding agents: how to point each at a gateway, and how to ask it for a shell command."""

import json
import os
import subprocess

from e2e.kit.script import ToolCall
from smoke.isolation import assert_isolated
from smoke.prerequisites import CLAUDE_CODE, NODE


class Agent:
    """A subclass gives `prerequisite`, `quiet`, `launch`, `shell_call` and `final_text`."""

    def __init__(self):
        self.program = self.prerequisite.find()
        self.path = f"{NODE.find().parent}{os.pathsep}{os.defpath}"

    def run(self, arguments, env, home, folder):
        """Runs with no variable of the caller's, a throwaway home and telemetry off."""
        assert_isolated()
        return subprocess.run(
            [self.program, *arguments],
            env={"PATH": self.path, "HOME": str(home), "TMPDIR": str(home), **self.quiet, **env},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=80,
        )


class ClaudeCode(Agent):
    prerequisite = CLAUDE_CODE
    quiet = dict.fromkeys(
        [
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_AUTOUPDATER",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_TELEMETRY",
        ],
        "1",
    )

    def launch(self, url, token, prompt):
        arguments = ["-p", prompt, "--output-format", "json", "--permission-mode", "acceptEdits"]
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": token}
        return [*arguments, "--allowedTools", "Bash"], env

    def shell_call(self, command):
        return ToolCall("Bash", {"command": command})

    def final_text(self, stdout):
        return json.loads(stdout)["result"]


AGENTS = {"claude-code": ClaudeCode}
