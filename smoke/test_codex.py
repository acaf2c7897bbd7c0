"""Codex finishes a tool-using task over other protocols while its first provider dies."""

import pytest

from e2e.kit.story import Story
from smoke.agents import Codex
from smoke.isolation import isolated
from smoke.tool_task import CLOSING, OPENING, REST, run_task


@pytest.mark.parametrize("model", [Codex.OWN_MODEL, "gpt-5.5"])
@pytest.mark.parametrize(
    ("first", "backup", "dies", "said"),
    [
        pytest.param("anthropic", "chat", "in_the_call", OPENING + REST, id="continued"),
        pytest.param("chat", "anthropic", "after_the_call", OPENING, id="handed_over"),
    ],
)
def test_codex_finishes_in_each_of_its_shapes(model, first, backup, dies, said):
    agent = Codex(model)

    outcome = isolated(run_task, agent, first, backup, dies)

    story = Story(outcome.events)
    print(outcome.version, outcome.said, story.pick("attempt_ended", "provider", "outcome"))
    assert outcome.process.returncode == 0, outcome.process
    assert agent.final_text(outcome.process.stdout) == CLOSING
    assert outcome.log_lines == ["ran"], outcome.process.stderr
    assert [text.strip() for text in outcome.said] == [said.strip()]
    # Two operations, both whole: it was not Codex's own retry that saved the task.
    assert [closed["outcome"] for closed in story.of("operation_closed")] == ["succeeded"] * 2
