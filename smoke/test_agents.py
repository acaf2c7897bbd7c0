"""A real agent finishes a tool-using task while its first provider dies in mid-answer."""

from decimal import Decimal

import pytest

from e2e.kit.story import Story
from smoke.agents import AGENTS, ClaudeCode
from smoke.isolation import isolated
from smoke.tool_task import CLOSING, OPENING, REST, TASK, run_task


@pytest.mark.parametrize("name", AGENTS)
def test_the_agent_finishes_through_run(name):
    agent = AGENTS[name]()

    outcome = isolated(run_task, agent, "anthropic", "chat", "in_the_call", timeout=240)

    story, process = Story(outcome.events), outcome.process
    print(outcome.version, process.stdout[-600:], process.stderr[-900:], sep="\n")
    assert process.returncode == 0, process
    assert outcome.log_lines == ["ran"]
    assert outcome.settings_kept
    assert set(story.pick("operation_opened", "client")) == {(name,)}
    # It was not the agent's own retry that saved the task.
    assert set(story.pick("operation_closed", "outcome")) == {("succeeded",)}
    assert story.pick("attempt_ended", "provider", "outcome")[0] == ("first", "failed")
    assert all(Decimal(outcome.bill[provider]["cost_usd"]) > 0 for provider in ("first", "backup"))
    assert f"Task {TASK}: " in process.stderr


@pytest.mark.parametrize(
    ("first", "backup", "dies", "said"),
    [
        pytest.param("anthropic", "chat", "in_the_call", OPENING + REST, id="continued"),
        pytest.param("chat", "anthropic", "after_the_call", OPENING, id="handed_over"),
    ],
)
def test_the_agent_finishes_and_both_providers_are_billed(first, backup, dies, said):
    agent = ClaudeCode()

    outcome = isolated(run_task, agent, first, backup, dies)

    story = Story(outcome.events)
    costs = {provider: Decimal(row["cost_usd"]) for provider, row in outcome.bill.items()}
    print(outcome.version, outcome.said, story.pick("attempt_ended", "provider", "outcome"), costs)
    assert outcome.process.returncode == 0, outcome.process
    assert agent.final_text(outcome.process.stdout) == CLOSING
    assert outcome.log_lines == ["ran"]
    assert [text.strip() for text in outcome.said] == [said.strip()]
    # Two operations, both whole: it was not the agent's own retry that saved the task.
    assert [closed["outcome"] for closed in story.of("operation_closed")] == ["succeeded"] * 2
    assert costs["first"] > 0
    assert costs["backup"] > 0
