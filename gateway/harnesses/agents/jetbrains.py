import shutil

from gateway.harnesses.agents.claude_code import variables
from gateway.harnesses.declaration import Edit, Harness, Link, User, under

ADAPTER = "@agentclientprotocol/claude-agent-acp"


def lasting(link: Link, user: User) -> list[Edit]:
    # An IDE that is started from the desktop lacks the shell's PATH, and with it Node.
    path = user.environ.get("PATH", "")
    server = {
        "command": shutil.which("npx", path=path) or "npx",
        "args": ["--yes", ADAPTER, "--hide-claude-auth"],
        "env": variables(link) | ({"PATH": path} if path else {}),
    }
    file = user.home / ".jetbrains" / "acp.json"
    return [Edit(file, "json", under(("agent_servers",), {"Tallygate": server}))]


HARNESS = Harness(
    "jetbrains",
    "JetBrains (ACP)",
    "anthropic",
    lasting=lasting,
    advice=f"Choose the agent Tallygate in AI Chat. It needs Node.js, whose npx fetches {ADAPTER}.",
)
