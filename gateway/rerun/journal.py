"""One replayed operation's view of the session's journal."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime

from gateway.rerun.verdicts import Progress
from ledger.events import AttemptStarted, Event
from ledger.journal import Holder
from ledger.memory import MemoryJournal


class ReplayJournal(MemoryJournal):
    def __init__(
        self,
        shared: MemoryJournal,
        progress: Progress,
        wait_until: Callable[[datetime], Awaitable[None]] | None,
    ) -> None:
        """With `wait_until`, no call leaves before it did in the recording."""
        self.events, self._progress, self._wait_until = shared.events, progress, wait_until

    async def commit(self, *events: Event) -> bool:
        self.events += events
        if any(isinstance(event.data, AttemptStarted) for event in events):
            recorded = self._progress.upcoming
            self._progress.attempts += 1
            if recorded and self._wait_until:
                await self._wait_until(recorded.at)
        return True

    async def holder(self, handles: Sequence[str]) -> Holder | None:
        """The state may have been made in another session, so the recorded pin decides."""
        for call in self._progress.recorded.calls:
            return Holder(call.started.provider, call.started.key_fingerprint)
        return await super().holder(handles)
