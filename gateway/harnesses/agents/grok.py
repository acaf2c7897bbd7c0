from collections.abc import Sequence
from pathlib import Path

from gateway.harnesses.declaration import Harness, Launch, Link, User

USES = ("DEFAULT", "IMAGE_DESCRIPTION", "PROMPT_SUGGESTIONS", "SESSION_SUMMARY", "WEB_SEARCH")


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    env = {
        "GROK_XAI_API_BASE_URL": link.v1,
        "GROK_MODELS_BASE_URL": link.v1,
        "GROK_MODELS_LIST_URL": f"{link.v1}/models",
        "XAI_API_KEY": link.token,
        **{f"GROK_{use}_MODEL": link.model for use in USES},
    }
    # A leader that is already running has its own settings; the search is hosted by xAI.
    ours = [flag for flag in ("--no-leader", "--disable-web-search") if flag not in arguments]
    return Launch([*ours, *arguments], env)


HARNESS = Harness("grok", "Grok Build", "responses", "grok", launch)
