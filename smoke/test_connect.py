"""After `connect`, a real agent that is told nothing about the gateway reaches it."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from e2e.kit.gateway import Gateway
from e2e.kit.provider import ProviderHost
from smoke import prerequisites as needs
from smoke.isolation import assert_isolated, isolated

ANSWER = "The gateway is answering."
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLINE_NO_AUTO_UPDATE": "1",
    "CLINE_SESSION_BACKEND_MODE": "local",
    "CLINE_TELEMETRY_DISABLED": "1",
    "DISABLE_TELEMETRY": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "GEMINI_TELEMETRY_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "PI_OFFLINE": "1",
    "PI_TELEMETRY": "0",
}
# Each agent's program, and the arguments that come before a prompt.
AGENTS = {
    "claude-code": (needs.CLAUDE_CODE, "-p"),
    "codex": (needs.CODEX, "exec --skip-git-repo-check -c analytics.enabled=false"),
    "opencode": (needs.OPENCODE, "run"),
    "gemini-cli": (needs.GEMINI_CLI, "-p"),
    "pi": (needs.PI, "-p"),
    "cline": (needs.CLINE, "--act"),
    "hermes": (needs.HERMES, "chat -Q -q"),
    "aider": (needs.AIDER, "--no-git --no-check-update --no-analytics --yes-always --message"),
}


def converse(agent, command, node):
    assert_isolated()
    with ProviderHost() as host, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        project.mkdir()
        gateway.env["HOME"] = str(home)
        gateway.configure(host.add("chat", [ANSWER], name="only"))
        gateway.start()
        gateway.output("connect", agent, "--port", str(gateway.port))

        process = subprocess.run(
            command,
            env={"HOME": str(home), "PATH": f"{node.parent}:{os.defpath}", **QUIET},
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=80,
        )

        clients = [row["client"] for row in gateway.report("--by", "client")]
        return process, clients, gateway.run("disconnect", agent)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_connected_agent_reaches_the_gateway(agent):
    program, arguments = AGENTS[agent]
    command = [program.find(), *arguments.split(), "Say hello."]

    process, clients, undoing = isolated(converse, agent, command, needs.NODE.find())

    assert process.returncode == 0, process
    assert ANSWER in process.stdout, process
    assert set(clients) - {"tallygate"} == {agent}  # the gateway's own are for listing models
    assert undoing.returncode == 0, undoing.stderr
    assert "Left" not in undoing.stderr
