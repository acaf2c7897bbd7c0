"""A session's background processes."""

from dataclasses import dataclass
from itertools import count

from gateway.agent.tools.job import Job
from gateway.agent.tools.outcome import Refusal

RUNNING_MAX = 16
ENDED_KEPT = 16


@dataclass(frozen=True, slots=True)
class _Kept:
    label: str
    job: Job


class Processes:
    def __init__(self) -> None:
        self._kept: dict[int, _Kept] = {}
        self._numbers = count(1)

    def require_room(self) -> None:
        if sum(not each.job.ending for each in self._kept.values()) >= RUNNING_MAX:
            raise Refusal(
                f"{RUNNING_MAX} commands are running already. End one with the process tool first."
            )

    def keep(self, job: Job, label: str) -> int:
        ended = [number for number, each in self._kept.items() if each.job.ending]
        for number in ended[:-ENDED_KEPT]:
            del self._kept[number]
        self._kept[number := next(self._numbers)] = _Kept(label, job)
        return number

    def find(self, number: int | None) -> Job:
        if number is None or number not in self._kept:
            fault = "Give the process's id." if number is None else f"No process has id {number}."
            raise Refusal(f"{fault}\n{self.listing()}")
        return self._kept[number].job

    def listing(self) -> str:
        lines = [
            f"{number}: {each.label} [{each.job.ending.text if each.job.ending else 'Running.'}]"
            for number, each in self._kept.items()
        ]
        return "\n".join(lines) or "There are no background processes; none outlives the agent."

    async def close(self) -> None:
        jobs, self._kept = [each.job for each in self._kept.values()], {}
        for job in jobs:
            job.stop()
        for job in jobs:
            await job.kill()
