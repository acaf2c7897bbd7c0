import json
from collections.abc import Sequence
from pathlib import Path

from gateway.harnesses.declaration import Edit, Harness, Launch, Link, User, under

BY_KEY = {"selectedType": "gemini-api-key"}


def _variables(link: Link) -> dict[str, str]:
    return {
        "GOOGLE_GEMINI_BASE_URL": link.root,
        "GEMINI_API_KEY": link.token,
        "GEMINI_MODEL": link.model,
    }


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    # Only the system's settings outrank a sign-in that the user's have selected.
    file = folder / "settings.json"
    return Launch(
        arguments,
        _variables(link) | {"GEMINI_CLI_SYSTEM_SETTINGS_PATH": str(file)},
        unset=["GOOGLE_API_KEY", "GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI"],
        files={file: json.dumps({"security": {"auth": BY_KEY}})},
    )


def lasting(link: Link, user: User) -> list[Edit]:
    folder = user.folder("GEMINI_CLI_HOME", "") / ".gemini"
    return [
        Edit(folder / ".env", "dotenv", under((), _variables(link))),
        Edit(folder / "settings.json", "json", under(("security", "auth"), BY_KEY)),
    ]


HARNESS = Harness(
    "gemini-cli",
    "Gemini CLI",
    "gemini",
    "gemini",
    launch,
    lasting,
    advice="In a project that has a .env of its own, Gemini CLI reads that one instead.",
)
