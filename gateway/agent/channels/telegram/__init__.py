"""A Telegram bot, by long polling. It exists while the config has both it and a workspace."""

import asyncio
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from gateway.agent.channels.telegram.api import BotApi
from gateway.agent.channels.telegram.bot import Bot
from gateway.agent.host import Agent
from gateway.agent.workplace import private_folder
from gateway.runtime.logs import log

CHECK_INTERVAL_S = 0.5


async def run_bot(agent: Agent) -> None:
    """Until it is cancelled. The runs of its chats end with it."""
    while True:
        wanted = await _wanted(agent)
        async with asyncio.TaskGroup() as group:
            polling = group.create_task(_poll_alone(agent, *wanted)) if wanted else None
            while await _wanted(agent) == wanted:
                await asyncio.sleep(CHECK_INTERVAL_S)
            if polling:
                polling.cancel()


async def _wanted(agent: Agent) -> tuple[str, str] | None:
    settings = (await agent.runtime.config()).agent
    bot = settings.telegram
    return (bot.base_url, bot.token) if bot and settings.workspace else None


async def _poll_alone(agent: Agent, base_url: str, token: str) -> None:
    folder = private_folder(agent.runtime.home.path) / "telegram"
    with await _claim(folder):
        await Bot(agent, BotApi(agent.runtime.env.transport, base_url, token), folder).run()


async def _claim(folder: Path) -> AbstractContextManager[object]:
    """Two pollers would cut each other off, and share the messages out between them."""
    told = None
    while True:
        try:
            folder.parent.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(exist_ok=True)
            return FileLock(folder / "polling.lock").acquire(blocking=False)
        except Timeout:
            reason = "another process of this home is polling"
        except OSError as error:
            reason = f"cannot write in {folder}: {error.strerror}"
        if reason != told:
            log.warning("telegram waits", reason=(told := reason))
        await asyncio.sleep(CHECK_INTERVAL_S)
