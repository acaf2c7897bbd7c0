"""Events, their content and their projections."""

from pathlib import Path

from alembic import op
from sqlalchemy.util import await_only

revision = "0001"
down_revision = None


def upgrade() -> None:
    # Only the driver itself runs a script of several statements.
    driver = op.get_bind().connection.driver_connection
    assert driver is not None
    for part in ("tables", "project", "append"):
        await_only(driver.execute(Path(__file__).with_name(f"0001_{part}.sql").read_text("utf-8")))
