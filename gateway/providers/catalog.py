"""Reads catalog.toml and quirks.toml, once."""

import re
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from ledger.events import Billing


@dataclass(frozen=True, slots=True)
class Listing:
    id: str
    name: str
    urls: dict[str, str]  # by protocol, the default first
    variables: tuple[str, ...]
    kind: Literal["paid", "free", "subscription", "local"]
    auth: str

    @property
    def protocol(self) -> str:
        return next(iter(self.urls))

    @property
    def url(self) -> str:
        return self.urls[self.protocol]

    @property
    def needs_key(self) -> bool:
        return self.auth != "none"

    @property
    def billing(self) -> Billing:
        # A free tier does not prove that this user's account is on it.
        return self.kind if self.kind == "local" or self.kind == "subscription" else "metered"


def template_parts(url: str) -> list[str]:
    """The variables that a URL still needs."""
    return re.findall(r"\{(\w+)\}", url)


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files("gateway.providers").joinpath(name).read_text("utf-8"))


@cache
def catalog() -> dict[str, Listing]:
    return {
        id: Listing(
            id, row["name"], row["urls"], tuple(row["variables"]), row["class"], row["auth"]
        )
        for id, row in _read("catalog.toml").items()
    }


def provider_quirks(provider: str, protocol: str) -> dict[str, Any]:
    """The flags that hold for all of a provider's models."""
    return _flags("provider", provider, protocol, "")


def model_quirks(provider: str, protocol: str, model: str) -> dict[str, Any]:
    """The flags that a model has by its name, over and above its provider's."""
    return _flags("model", provider, protocol, model.rpartition("/")[2].lower())


def _flags(table: str, provider: str, protocol: str, model: str) -> dict[str, Any]:
    flags: dict[str, Any] = {}
    for rule in _read("quirks.toml")[table]:
        if (
            provider in rule.get("providers", [provider])
            and protocol == rule.get("protocol", protocol)
            and any(fnmatchcase(model, pattern) for pattern in rule.get("names", ["*"]))
        ):
            flags |= rule["flags"]
    return flags
