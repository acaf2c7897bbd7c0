"""Gemini CLI over other protocols, while providers die in mid-answer."""

import tempfile
from pathlib import Path

import pytest

from e2e.kit.gateway import Gateway
from e2e.kit.provider import ProviderHost
from e2e.kit.script import Cut, HttpError, Pause, Thinking
from e2e.kit.story import Story
from smoke.agents import GeminiCli
from smoke.isolation import isolated
from smoke.tool_task import CLOSING, OPENING, REST, run_task


@pytest.mark.parametrize(
    ("first", "backup", "dies", "said"),
    [
        pytest.param("chat", "anthropic", "in_the_call", OPENING + REST, id="continued"),
        pytest.param("gemini", "chat", "after_the_call", OPENING, id="handed_over"),
    ],
)
def test_gemini_cli_finishes(first, backup, dies, said):
    agent = GeminiCli()

    outcome = isolated(run_task, agent, first, backup, dies)

    story = Story(outcome.events)
    print(outcome.version, outcome.said, story.pick("attempt_ended", "provider", "outcome"))
    assert outcome.process.returncode == 0, outcome.process
    assert agent.final_text(outcome.process.stdout) == CLOSING
    assert outcome.log_lines == ["ran"]
    assert [text.strip() for text in outcome.said] == [said.strip()]
    # Two operations, both whole: it was not the agent's own retry that saved the task.
    assert [closed["outcome"] for closed in story.of("operation_closed")] == ["succeeded"] * 2


def run_to_a_dead_end(agent):
    """A signed tool turn, then an answer that is silent for a keep-alive and dies for good."""
    signed = [Thinking("Plan.", "signed-by-the-provider"), OPENING, agent.shell_call("true")]
    dying = ["Half an answer", Pause(17), Cut()]
    with ProviderHost() as host, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        provider = host.add("anthropic", signed, dying, [HttpError(400, "Scripted dead end")])
        gateway.configure(provider)
        (project := Path(scratch, "project")).mkdir()
        return agent.run(gateway, "Run true.", Path(scratch), project), provider.calls[1].body


def test_gemini_cli_returns_signatures_and_hears_a_final_error():
    process, second_call = isolated(run_to_a_dead_end, GeminiCli())

    thinking = {"type": "thinking", "thinking": "Plan.", "signature": "signed-by-the-provider"}
    assert second_call["messages"][1]["content"][0] == thinking
    assert process.returncode != 0, process
    assert "Scripted dead end" in process.stdout + process.stderr, process
