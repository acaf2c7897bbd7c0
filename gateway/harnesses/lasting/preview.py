"""A plan as a diff that is safe to paste."""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

from gateway.harnesses.lasting.document import Document
from gateway.harnesses.lasting.plan import Plan

_SECRET_NAME = re.compile(r"key$|token$|secret|password|authorization|headers$", re.IGNORECASE)
_SHORTEST_SECRET = 6  # hiding a shorter value would eat into other words


def diff(plan: Plan) -> Iterator[str]:
    """Has no lines of context, as the user's own keys may be there."""
    for change in plan.changes:
        old, new = change.before.text, change.after.text
        secrets = set(plan.tokens)
        for text in (old, new):
            secrets.update(_secrets(Document(change.file, change.format, text or "").data))
        hidden = sorted(secrets, key=len, reverse=True)
        source, target = ("/dev/null" if text is None else str(change.file) for text in (old, new))
        lines = (old or "").splitlines(), (new or "").splitlines()
        for line in difflib.unified_diff(*lines, source, target, n=0, lineterm=""):
            for secret in hidden:
                line = line.replace(secret, "********")
            yield line


def _secrets(data: Any, name: str = "") -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _secrets(value, str(data.get("name") if key == "value" else key))
    elif isinstance(data, list):
        for item in data:
            yield from _secrets(item, name)
    elif isinstance(data, str) and len(data) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
        yield from (data, json.dumps(data)[1:-1])
