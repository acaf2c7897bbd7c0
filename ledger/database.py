"""Reaching the ledger's Postgres, embedded or external, with its schema up to date."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from ledger.errors import LedgerError
from migrations import HEAD, VERSION_TABLE

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

    from ledger.embedded import EmbeddedPostgres

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

CONNECT_TIMEOUT_S = 5
DATABASE_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
# An unescaped delimiter in a password would move part of it into the host or the database's name.
_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/?#]*@)?[^@?#]*(?:\?[^#]*)?)")
_BAD_URL = (
    "the database URL must look like postgresql://user:password@host:5432/name, "
    "with any @ / ? # in the password percent-encoded"
)


def describe(error: BaseException) -> str:
    silent = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
    return str(error).partition("\n")[0] or silent


class Database:
    def __init__(self, server: str | EmbeddedPostgres) -> None:
        """`server` is a URL, or an embedded Postgres that is already attached."""
        self._server = server

    async def connect(self) -> Connection:
        """A new connection, which the caller closes."""
        server, settings = self._server, {"application_name": "tallygate"}
        try:
            if isinstance(server, str):
                return await asyncpg.connect(
                    server, timeout=CONNECT_TIMEOUT_S, server_settings=settings
                )
            # Everything is spelled out, so that the user's PG* variables have no say.
            return await asyncpg.connect(
                host=server.host,
                port=5432,
                user=server.user,
                password="",
                database="postgres",
                ssl=False,
                target_session_attrs=SessionAttribute.any,
                timeout=CONNECT_TIMEOUT_S,
                server_settings=settings,
            )
        except (ValueError, OverflowError, IndexError):
            raise LedgerError(_BAD_URL) from None  # The parser's own words may quote the password.
        except DATABASE_ERRORS as error:
            raise LedgerError(f"cannot reach {self._name}: {describe(error)}") from error

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """A connection for one job, whose database errors become `LedgerError`."""
        connection = await self.connect()
        try:
            yield connection
        except DATABASE_ERRORS as error:
            raise LedgerError(f"{self._name} failed: {describe(error)}") from error
        finally:
            connection.terminate()

    async def revive(self) -> None:
        """Restarts the embedded server if it died."""
        if not isinstance(self._server, str):
            await asyncio.to_thread(self._server.revive)

    @property
    def _name(self) -> str:
        if not isinstance(self._server, str):
            return "the embedded Postgres"
        address = self._server.partition("://")[2].partition("?")[0].rpartition("@")[2]
        return f"the database at {address}"

    def make_engine(self) -> AsyncEngine:
        """For Alembic. The caller disposes of it."""
        from sqlalchemy.ext.asyncio import create_async_engine

        return create_async_engine("postgresql+asyncpg://", async_creator=self.connect)

    async def _migrate(self) -> None:
        async with self.connection() as connection:
            found = None
            if await connection.fetchval("SELECT to_regclass($1)", VERSION_TABLE):
                found = await connection.fetchval(f"SELECT version_num FROM {VERSION_TABLE}")
        if found == HEAD:
            return
        if found is not None and found > HEAD:
            raise LedgerError(
                f"{self._name} has schema {found}, newer than this Tallygate's {HEAD}: "
                "upgrade Tallygate"
            )
        from ledger.migrate import upgrade

        try:
            await asyncio.to_thread(upgrade, self.make_engine)
        except DATABASE_ERRORS as error:
            raise LedgerError(f"cannot set up the ledger's tables: {describe(error)}") from error


@contextlib.asynccontextmanager
async def open_database(home: Path, url: str | None) -> AsyncIterator[Database]:
    """The database at `url`, or with none, the embedded Postgres under `home`."""
    async with contextlib.AsyncExitStack() as stack:
        if url:
            if not (match := _URL.fullmatch(url.strip())):
                raise LedgerError(_BAD_URL)
            database = Database(f"postgresql://{match[1]}")
        else:
            database = Database(await stack.enter_async_context(_embedded(home)))
        await database._migrate()
        yield database


@contextlib.asynccontextmanager
async def _embedded(home: Path) -> AsyncIterator[EmbeddedPostgres]:
    from ledger.embedded import EmbeddedPostgres

    server = EmbeddedPostgres(home)
    attaching = asyncio.ensure_future(asyncio.to_thread(server.attach))
    try:
        await asyncio.shield(attaching)
        yield server
    finally:
        await asyncio.wait([attaching])  # A thread cannot be cancelled.
        await asyncio.to_thread(server.detach)
