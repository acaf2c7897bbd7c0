from typing import Any

from gateway.harnesses.agents.claude_code import variables
from gateway.harnesses.agents.vscode import user_folder
from gateway.harnesses.declaration import Edit, Harness, Item, Link, User


def lasting(link: Link, user: User) -> list[Edit]:
    settings: dict[tuple[str | Item, ...], Any] = {("claudeCode.disableLoginPrompt",): True}
    for name, value in variables(link).items():
        settings["claudeCode.environmentVariables", Item("name", name), "value"] = value
    return [Edit(user_folder(user) / "settings.json", "json", settings)]


HARNESS = Harness(
    "claude-vscode",
    "Claude Code in VS Code",
    "anthropic",
    lasting=lasting,
    advice="Reload VS Code's window. Settings Sync, if it is on, will copy the token too.",
)
