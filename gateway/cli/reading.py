"""Running a command against the ledger, whether or not a gateway is up."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ledger.database import Database

T = TypeVar("T")


def with_database(job: "Callable[[Database], Awaitable[T]]") -> T:
    # Imported here so that `--help` and a mistyped option answer at once.
    import asyncio

    from gateway.config.home import Home
    from ledger.database import open_database

    async def run() -> T:
        home = Home.locate()
        async with open_database(home.path, home.database_url) as db:
            return await job(db)

    return asyncio.run(run())
