import json
from collections.abc import Sequence
from pathlib import Path

from gateway.harnesses.declaration import Harness, Launch, Link, User


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    model = {
        "modelName": f"gemini-api://models/{link.model}",
        "label": link.model,
        "toolFormatterType": "TOOL_FORMATTER_TYPE_NONE",
        "modelFeatures": {"supportsToolCalls": True},
    }
    file = folder / "settings.json"
    models = {"customModels": {link.model: model}}
    return Launch(
        ["--settings", str(file), "--model", link.model, *arguments],
        {"GOOGLE_GEMINI_BASE_URL": link.root, "GEMINI_API_KEY": link.token},
        unset=["GOOGLE_API_KEY"],
        files={file: json.dumps({"modelProvider": "gemini", "customModelsConfig": models})},
    )


# Nothing lasting: its settings have no place for the address or the key.
HARNESS = Harness("antigravity", "Antigravity CLI", "gemini", "agy", launch)
