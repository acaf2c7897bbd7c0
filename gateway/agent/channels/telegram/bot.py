"""Polls for one bot's messages, and hands those of admitted people to the agent."""

import asyncio
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gateway.agent.channel import Notice
from gateway.agent.channels.telegram.api import CALL_S, Backoff, BotApi, CallFailed
from gateway.agent.channels.telegram.bookmark import Bookmark
from gateway.agent.channels.telegram.chat import Chat
from gateway.agent.channels.telegram.messages import Account, Message, Update, meant_for
from gateway.agent.commands import COMMANDS
from gateway.agent.host import Agent
from gateway.runtime.logs import log
from ledger.errors import UserError

POLL_S = 30
REST_S = 0.2  # in case something on the way answers a long poll at once
STRANGERS_MAX = 1000
TEXT_ONLY = "Sorry, I can only read text. Please send it as a plain message."
UPDATES = TypeAdapter(list[Update])


class Bot:
    def __init__(self, agent: Agent, api: BotApi, folder: Path) -> None:
        self._agent, self._api, self._folder = agent, api, folder
        self._me: Account | None = None
        self._chats: dict[int, Chat] = {}
        self._strangers: set[int] = set()

    async def run(self) -> None:
        """Until it is cancelled."""
        backoff, told = Backoff(), None
        try:
            while True:
                stated_s = None
                try:
                    await self._poll()
                    backoff, told = Backoff(), None
                    continue
                except CallFailed as failure:
                    reason, stated_s = str(failure), failure.retry_after_s
                except ValidationError:
                    reason = "the answer is not in the Bot API's form"
                except UserError as mistake:
                    reason = str(mistake)
                except Exception:
                    log.exception("telegram crashed")
                    reason = "an error of its own"
                if reason != told:
                    log.error("telegram cannot receive, and keeps trying", reason=(told := reason))
                await backoff.wait(stated_s)
        finally:
            await asyncio.gather(*(chat.close() for chat in self._chats.values()))

    async def _poll(self) -> None:
        me = self._me = self._me or await self._introduce()
        bookmark = Bookmark(self._folder, me.id)
        asked = {"timeout": POLL_S, "allowed_updates": ["message"]}
        if (offset := bookmark.read()) is not None:
            asked["offset"] = offset
        found = await self._api.call("getUpdates", POLL_S + CALL_S, **asked)
        for update in UPDATES.validate_python(found):
            settings = (await self._agent.runtime.config()).agent.telegram
            # First, since a message that runs twice is worse than one that must be sent again.
            await asyncio.to_thread(bookmark.move_past, update.update_id)
            if settings and update.message and self._admits(update.message, settings.allow_from):
                await self._receive(me, update.message)
        if not found:
            await asyncio.sleep(REST_S)

    async def _introduce(self) -> Account:
        me = Account.model_validate(await self._api.call("getMe"))
        menu = [{"command": name, "description": what} for name, what in COMMANDS.items()]
        try:
            await self._api.call("setMyCommands", commands=menu)
        except CallFailed as failure:
            log.warning("telegram has no menu of commands", reason=str(failure))
        log.info("telegram connected", bot=f"@{me.username}")
        return me

    def _admits(self, message: Message, allowed: list[int | str]) -> bool:
        if message.sender is None:
            return False
        if message.sender.is_among(allowed):
            return True
        if (id := message.sender.id) not in self._strangers:
            if len(self._strangers) >= STRANGERS_MAX:
                self._strangers.clear()
            self._strangers.add(id)
            log.warning("telegram user ignored: not in agent.telegram.allow_from", user_id=id)
        return False

    async def _receive(self, me: Account, message: Message) -> None:
        id = message.chat.id
        name = f"telegram-{id}"
        if id not in self._chats:
            self._chats[id] = Chat(self._api, id, self._agent.session(name))
        chat = self._chats[id]
        if message.text is None:
            if message.chat.type == "private":  # in a group, even a join comes as a message
                chat.tell(Notice(TEXT_ONLY))
        elif text := meant_for(me, message.text):
            if text.lower().split()[:1] == ["/stop"]:
                chat.hush()
            await self._agent.hear(name, text, chat)
