from dataclasses import dataclass
from typing import Any, Literal

from ledger.events import Kind, Stage


@dataclass(frozen=True, slots=True)
class Cure:
    """A change to the call that is certain to remove the failure's cause."""

    name: Literal["strip_signatures", "limit_output", "trim_history", "set_quirk", "drop_parameter"]
    subject: str = ""  # the quirk or parameter
    value: Any = None  # the quirk's value, the output limit, or the tokens to trim down to

    @property
    def label(self) -> str:
        return f"{self.name}:{self.subject}" if self.subject else self.name


@dataclass(frozen=True, slots=True)
class Failure:
    kind: Kind
    message: str
    status: int | None = None
    retryable: bool = False
    stage: Stage = "headers"
    retry_after_s: float | None = None  # as the provider stated it
    # Which limit a `rate_limit` is. `size`: this one request exceeds a whole per-minute allowance.
    limit: Literal["pace", "daily", "credit", "size"] | None = None
    resets_in_s: float | None = None  # for a daily cap or spent credit, where it is known
    context: int | None = None  # the window, where an overflow names it
    cure: Cure | None = None
    error: BaseException | None = None  # with its chain intact
