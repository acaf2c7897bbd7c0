"""Real Postgres for every test that asks for `database_url`: one server for each pytest process."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from pytest_postgresql import factories


def _url(host, user, dbname):
    return f"postgresql://{quote(user)}@/{dbname}?host={quote(host)}"


def _migrate(host, user, dbname, **_):
    from ledger.database import open_database

    async def migrate():
        async with open_database(Path(), _url(host, user, dbname)):
            pass

    # In a thread, since the test that first asks for a database may have a loop running.
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, migrate()).result()


@pytest.fixture(scope="session")
def postgres_server():
    """Stands in for `postgresql_proc`, which cannot run as root."""
    from ledger.embedded import EmbeddedPostgres

    with tempfile.TemporaryDirectory(prefix="tallygate-tests-") as home:
        server = EmbeddedPostgres(Path(home))
        try:
            server.attach()
            yield SimpleNamespace(
                host=server.host,
                port=5432,
                user=server.user,
                password=None,
                options="",
                maintenance_dbname="postgres",
                template_dbname=None,
            )
        finally:
            server.detach()


postgres_template = factories.postgresql_noproc(depends_on="postgres_server", load=[_migrate])
postgres = factories.postgresql("postgres_template")


@pytest.fixture
def database_url(postgres):
    """A fresh, migrated database. The fixture `postgres` is a psycopg connection to the same."""
    return _url(postgres.info.host, postgres.info.user, postgres.info.dbname)
