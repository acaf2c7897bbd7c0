from pathlib import Path

from gateway.harnesses.declaration import Edit, Harness, Item, Link, User, under

ENTRY = "7a11967a-7e00-4c1a-9de5-6a7e3a7d0001"  # any UUID, as long as it stays the same


def _folder(user: User) -> Path:
    if user.platform == "darwin":
        return user.home / "Library/Application Support/Claude-3p"
    if user.platform == "win32":
        return user.folder("LOCALAPPDATA", "AppData/Local") / "Claude-3p"
    return user.folder("XDG_CONFIG_HOME", ".config") / "Claude-3p"


def lasting(link: Link, user: User) -> list[Edit]:
    gateway = {
        "inferenceProvider": "gateway",
        "inferenceGatewayBaseUrl": link.root,
        "inferenceCredentialKind": "static",
        "inferenceGatewayApiKey": link.token,
        "inferenceGatewayAuthScheme": "bearer",
        "modelDiscoveryEnabled": True,
    }
    folder = _folder(user)
    return [
        Edit(folder / "configLibrary" / f"{ENTRY}.json", "json", under((), gateway)),
        Edit(
            folder / "configLibrary" / "_meta.json",
            "json",
            {("entries", Item("id", ENTRY)): {"name": "Tallygate"}, ("appliedId",): ENTRY},
        ),
        Edit(folder / "claude_desktop_config.json", "json", {("deploymentMode",): "3p"}),
    ]


HARNESS = Harness(
    "claude-desktop",
    "Claude Desktop",
    "anthropic",
    lasting=lasting,
    advice="Start Claude Desktop and pick a model. If it was running, quit it and connect again.",
)
