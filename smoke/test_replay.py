"""A recorded session of a real agent runs again with its providers gone."""

import tempfile
from pathlib import Path

from e2e.kit.gateway import Gateway
from smoke.agents import ClaudeCode
from smoke.isolation import isolated
from smoke.tool_task import CLOSING, PROMPT, run_task


def record_and_rerun(agent):
    with tempfile.TemporaryDirectory() as scratch, Gateway() as laptop:
        bundle, home, project = (Path(scratch, name) for name in ("bundle", "home", "project"))
        run_task(agent, "anthropic", "chat", "in_the_call", bundle)
        verdict = laptop.run("replay", "run", bundle)
        home.mkdir()
        project.mkdir()
        laptop.start("replay", "serve", bundle)
        process = agent.run(laptop, PROMPT, home, project)
        return verdict, process, [file.read_text() for file in project.iterdir()], laptop.log


def test_claude_code_reruns_its_session_from_a_bundle():
    agent = ClaudeCode()

    verdict, process, files, log = isolated(record_and_rerun, agent)

    print(verdict.stdout, log)
    assert verdict.returncode == 0, verdict
    assert process.returncode == 0, process
    assert (agent.final_text(process.stdout), files) == (CLOSING, ["ran\n"])
