"""Reasoning levels, and their meaning as efforts and token budgets."""

from typing import get_args

from gateway.protocols.conversation import Level

_ORDER: tuple[Level, ...] = get_args(Level)
BUDGETS: dict[Level, int] = {
    "low": 2048,
    "medium": 8192,
    "high": 32000,
    "xhigh": 48000,
    "max": 63999,
}
EFFORTS: dict[str, Level] = {"none": "off", "minimal": "low", **{level: level for level in BUDGETS}}


def level_of_budget(tokens: int) -> Level:
    return next((level for level, budget in BUDGETS.items() if tokens <= budget), "max")


def at_most(level: Level, ceiling: Level) -> Level:
    return min(level, ceiling, key=_ORDER.index)
