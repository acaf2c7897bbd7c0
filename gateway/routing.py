"""A requested model name becomes an ordered chain of candidates."""

from dataclasses import dataclass

from gateway.config.resolved import Key, Model
from gateway.config.settings import Reasoning


class NoRoute(Exception):
    """The name leads nowhere. The message says what would work."""


@dataclass(frozen=True, slots=True)
class Candidate:
    place: int  # in the chain, from 0
    model: Model
    keys: tuple[Key, ...]  # those that it may use, in order
    pinned_key: int | None
    reasoning: Reasoning
    reasoning_chosen_by: str  # candidate, route, config or client


@dataclass(frozen=True, slots=True)
class Plan:
    route: str | None
    chosen_by: str  # route, direct, tier, default_provider or default
    candidates: tuple[Candidate, ...]
    max_wait_s: float
    trim: bool
