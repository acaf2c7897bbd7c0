from pathlib import Path

from gateway.harnesses.declaration import Edit, Harness, Item, Link, User

USUAL_CONTEXT, USUAL_OUTPUT = 128_000, 16_384  # it requires both limits


def user_folder(user: User) -> Path:
    """Of the default profile."""
    if user.platform == "darwin":
        return user.home / "Library/Application Support/Code/User"
    if user.platform == "win32":
        return user.folder("APPDATA", "AppData/Roaming") / "Code/User"
    return user.folder("XDG_CONFIG_HOME", ".config") / "Code/User"


def lasting(link: Link, user: User) -> list[Edit]:
    context = link.context or USUAL_CONTEXT
    output = min(link.max_output or USUAL_OUTPUT, context // 4)
    model = {
        "id": link.model,
        "name": f"Tallygate: {link.model}",
        "url": f"{link.v1}/messages",
        "toolCalling": True,
        "vision": True,
        "maxInputTokens": context - output,
        "maxOutputTokens": output,
        # A group's `apiKey` can only refer to VS Code's own store of secrets.
        "requestHeaders": {"x-api-key": link.token},
    }
    group = {"vendor": "customendpoint", "apiType": "messages", "models": [model]}
    file = user_folder(user) / "chatLanguageModels.json"
    return [Edit(file, "json", {(Item("name", "Tallygate"),): group})]


HARNESS = Harness(
    "vscode",
    "VS Code Chat",
    "anthropic",
    lasting=lasting,
    advice="Reload VS Code's window, then choose Tallygate in the chat's list of models.",
)
