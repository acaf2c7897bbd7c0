from collections.abc import Sequence
from pathlib import Path

from gateway.harnesses.declaration import Harness, Launch, Link, User


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    at = 1 if arguments and arguments[0] in ("exec", "resume") else 0  # flags follow these
    return Launch(
        [*arguments[:at], "--provider", "meta", "--base-url", link.v1, *arguments[at:]],
        {"META_API_KEY": link.token, "MUSE_MODEL": link.model},
    )


HARNESS = Harness("muse", "Muse Code", "responses", "muse", launch)
