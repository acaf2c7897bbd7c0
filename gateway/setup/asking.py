"""What discovery needs, for a config that may not be in force, or even written."""

import contextlib
import random
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gateway.config.resolved import Config
from gateway.execution.environment import Clock, Environment
from gateway.execution.network import Network
from ledger.database import Database
from ledger.writer import Ledger


@dataclass(slots=True)
class Asker:
    env: Environment
    trial_config: Config

    async def config(self) -> Config:
        return self.trial_config


@contextlib.asynccontextmanager
async def open_environment(database: Database, *, keep_content: bool) -> AsyncIterator[Environment]:
    """Unlike a runtime it announces no config, so nobody takes it for a running gateway."""
    async with Ledger(database) as ledger, Network() as network:
        ledger.keep_content = keep_content
        yield Environment(Clock(), random.Random(), network, ledger)
