"""What usage costs."""

from dataclasses import dataclass
from decimal import Decimal

from ledger.events import Billing, Prices


@dataclass(frozen=True, slots=True)
class Rates:
    """A user's own prices, in USD per million tokens."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal


@dataclass(frozen=True, slots=True)
class Tariff:
    """All that decides what one model at one provider costs."""

    provider: str
    base_url: str
    model: str
    billing: Billing
    rates: Rates | None = None  # overrides genai-prices


@dataclass(frozen=True, slots=True)
class Charge:
    cost_usd: Decimal | None  # None: no price is known
    prices: Prices | None
