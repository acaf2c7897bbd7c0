"""Names the nested fields of a request that the neutral conversation has no place for."""

from collections.abc import Iterable

from gateway.protocols.conversation import Json

CACHE_MARKERS = "cache markers"
# The names go into the ledger, and the client chooses them.
_MAX_NAMES = 50
_MAX_LENGTH = 80


class Leftovers:
    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def note(self, node: object, where: str, known: Iterable[str]) -> None:
        """Adds each field of an object that is not among the known ones and says something."""
        if not isinstance(node, dict):
            return
        for key, value in node.items():
            if key not in known and value and len(self._names) < _MAX_NAMES:
                name = CACHE_MARKERS if key == "cache_control" else f"{where}.{key}"
                self._names[name[:_MAX_LENGTH]] = None


def children(node: Json, key: str) -> list[Json]:
    """The objects of an array that the request's reader has checked, or none for a string."""
    value = node.get(key)
    return value if isinstance(value, list) else []
