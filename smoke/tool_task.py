"""A scripted task for any agent: run one shell command, and say so. The first provider dies."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from e2e.kit.gateway import Gateway
from e2e.kit.provider import ProviderHost
from e2e.kit.script import Cut, HalfToolCall, HttpError, Pause, ToolCall, Usage

TASK = "smoke@fix/naïve #1 100%"
PROMPT = "Add a line to runs.log."
OPENING = "I will add a line to the log, "
REST = "and then tell you how it went."
CLOSING = "The line is in the log."
CONTEXT = 150_000
USAGE = Usage(input=12_000, output=40)


@dataclass
class Outcome:
    version: str
    process: CompletedProcess
    log_lines: list[str]  # one for each time that the command ran
    said: list[str]  # the assistant turns of the agent's last request
    settings_kept: bool
    events: list[dict]
    bill: dict[str, dict]


def run_task(agent, first_wire, backup_wire, dies, bundle=None):
    """`dies` is `in_the_call`, so that the backup makes it anew, or `after_the_call`."""
    call = agent.shell_call("echo ran >> runs.log")
    if isinstance(call, ToolCall):
        whole = dies == "after_the_call"
        last_words = [call if whole else HalfToolCall(call.name, call.arguments)]
    else:  # an agent without tools, whose edits are text
        last_words = []

    def finish(request):
        if any(turn.results for turn in request.turns):
            return [CLOSING, USAGE]
        return [REST, call, USAGE]

    with ProviderHost() as host, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        dying = [USAGE, OPENING, *last_words, Pause(0.2), Cut()]
        first = host.add(first_wire, dying, [HttpError(529, "Overloaded")], name="first")
        backup = host.add(backup_wire, finish, name="backup")
        gateway.configure(first, backup, models={first.candidate: {"context": CONTEXT}})

        home, project = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        project.mkdir()
        log = project / "runs.log"
        log.touch()
        process = agent.run(gateway, PROMPT, home, project)
        last_turns = backup.calls[-1].turns if backup.calls else []
        if bundle:
            gateway.output("replay", "export", "last", "-o", bundle)
        own_settings = agent.own_settings(gateway).items()
        return Outcome(
            version=agent.version(home),
            process=process,
            log_lines=log.read_text().splitlines(),
            said=[turn.text for turn in last_turns if turn.role == "assistant"],
            settings_kept=all((home / name).read_text() == text for name, text in own_settings),
            events=gateway.printed_events("--task", TASK),
            bill={r["provider"]: r for r in gateway.report("--by", "provider", "--task", TASK)},
        )
