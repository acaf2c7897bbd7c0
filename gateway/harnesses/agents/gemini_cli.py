from collections.abc import Sequence
from pathlib import Path

from gateway.config import files
from gateway.harnesses.declaration import Edit, Harness, Launch, Link, User, under
from gateway.harnesses.lasting.document import Document
from gateway.harnesses.lasting.tree import ABSENT, value_at
from ledger.errors import UserError

SIGN_IN, BY_KEY = ("security", "auth", "selectedType"), "gemini-api-key"
SESSION_FOLDERS = ("tmp", "history")


def _own_folder(user: User) -> Path:
    return user.folder("GEMINI_CLI_HOME", "") / ".gemini"


def _variables(link: Link) -> dict[str, str]:
    return {
        "GOOGLE_GEMINI_BASE_URL": link.root,
        "GEMINI_API_KEY": link.token,
        "GEMINI_MODEL": link.model,
    }


def _read(file: Path) -> Document:
    return Document(file, "json", files.read(file).text or "")


def _refuse_other_sign_in(project_file: Path) -> None:
    if value_at(_read(project_file).data, SIGN_IN) not in (ABSENT, BY_KEY):
        raise UserError(
            f"{project_file} selects a sign-in that would bypass the gateway; "
            f"start in another folder, or remove {'.'.join(SIGN_IN)} from it"
        )


def launch(link: Link, user: User, folder: Path, arguments: Sequence[str]) -> Launch:
    # No flag or variable outranks the sign-in that the user's settings select. So the run gets a
    # home of its own, with a changed copy of those and links to all the rest.
    own = _own_folder(user)
    file = own / "settings.json"
    settings = _read(file)
    settings.put(SIGN_IN, BY_KEY)
    _refuse_other_sign_in(Path(".gemini/settings.json").absolute())
    shared = {*own.glob("*"), *own.parent.glob(".agents"), *(own / n for n in SESSION_FOLDERS)}
    places = {
        "GEMINI_CLI_HOME": str(folder),
        "GEMINI_CLI_TRUSTED_FOLDERS_PATH": user.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        or str(own / "trustedFolders.json"),
    }
    return Launch(
        arguments,
        _variables(link) | places,
        unset=["GOOGLE_API_KEY", "GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI"],
        files={folder / ".gemini/settings.json": settings.text},
        symlinks={folder / path.relative_to(own.parent): path for path in shared - {file}},
    )


def lasting(link: Link, user: User) -> list[Edit]:
    folder = _own_folder(user)
    return [
        Edit(folder / ".env", "dotenv", under((), _variables(link))),
        Edit(folder / "settings.json", "json", {SIGN_IN: BY_KEY}),
    ]


HARNESS = Harness(
    "gemini-cli",
    "Gemini CLI",
    "gemini",
    "gemini",
    launch,
    lasting,
    advice="In a project that has a .env of its own, Gemini CLI reads that one instead.",
    run_for_real="0.72.0",
)
