"""One operation in full: what was asked, each step, and what was said."""

from typing import TYPE_CHECKING

from gateway.cli.timeline.page import Page
from gateway.figures import count, short, span, used
from replay.timeline import Attempt, Cooldown, Decision, Operation, Skip

if TYPE_CHECKING:
    from gateway.transcript import Said

NOTICEABLE_WAIT_MS = 100
MESSAGE_SHOWN = 200
INDENT = " " * 9
NOT_KEPT = "(pruned, or never stored)"
ROUTING = {
    "route": "the route {model}",
    "direct": "{model} directly",
    "tier": "{model}, which goes to the route {route} by its tier",
    "default_provider": "{model}, which goes to the default provider",
    "default": "{model}, which falls to the default route",
    "listing": "the models of {model}",
    "trial": "a trial answer from {model}",
    "measuring": "the context size and tool use of {model}",
}
RESENDS = {
    "retry": "the client's retry of {}",
    "retry_unstreamed": "the client's retry of {}, without streaming",
    "repeat": "the same request as {}",
}
ACTIONS = {
    "next_key": "try the next key",
    "advance": "advance to the next candidate",
    "hand_over": "hand over the finished tool calls",
    "fail": "give up",
}
SCOPES = {
    "key": "this key of {provider}",
    "credit": "this key's paid models at {provider}",
    "key_model": "{provider}/{model} on this key",
    "provider_model": "{provider}/{model}",
    "model": "the model {model} at every provider",
}
STOPS = {"end": "", "tool_use": ", calling tools", "length": ", cut at the output limit"}
COLOURS = {"ok": "green", "rescued": "yellow", "FAILED": "red", "INTERRUPTED": "red"}


def verdict(operation: Operation) -> str:
    if operation.outcome == "succeeded":
        return "rescued" if operation.rescued else "ok"
    outcome = operation.outcome or "running"
    return outcome.upper() if outcome in ("failed", "interrupted") else outcome


def write_operation(page: Page, operation: Operation) -> None:
    word = verdict(operation)
    headline = word + (f" ({operation.kind})" if operation.kind else "")
    if operation.duration_ms is not None:
        headline += f" in {span(operation.duration_ms)}"
    if operation.waited_ms >= NOTICEABLE_WAIT_MS:
        headline += f", {span(operation.waited_ms)} of it waiting"
    label = f"{page.clock(operation.opened_at)} {short(operation.id)} "
    page.line(label, headline, f"bold {COLOURS.get(word, '')}")
    if resend := operation.resend_of:
        page.line(INDENT, RESENDS[resend.how].format(short(resend.operation)), "magenta")
    routing = ROUTING.get(operation.model_chosen_by, "{model}")
    asked = routing.format(model=operation.requested_model, route=operation.route)
    page.line(INDENT, f"asked for {asked}", "dim")
    announced_ms = 0.0
    for step in operation.steps:
        match step:
            case Attempt():
                if abs(step.waited_ms - announced_ms) >= NOTICEABLE_WAIT_MS:
                    page.line("   wait  ", span(step.waited_ms), "dim")
                announced_ms = 0
                _attempt(page, operation, step)
            case Skip():
                text = f"{step.provider}/{step.model}: {step.reason} ({step.detail})"
                page.line("   skip  ", text, "yellow")
            case Decision():
                announced_ms += step.delay_s * 1000
                page.line("     ->  ", _decision(step), "cyan")
            case Cooldown():
                page.line(INDENT, _cooldown(step), "dim")
    # After a decision to give up, the message only tells the steps again.
    gave_up = any(isinstance(s, Decision) and s.action == "fail" for s in operation.steps)
    if operation.message and (page.full or not gave_up):
        page.passage("  ending", operation.message, "red")


def write_conversation(page: Page, operation: Operation, news: "list[Said] | None") -> None:
    def say(role: str, text: str, style: str = "") -> None:
        page.passage(f"{role.replace('_', ' '):>12}", text, style)

    page.gap()
    if not news:
        page.line(f"{'request':>12}   ", NOT_KEPT if news is None else "(nothing new)", "dim")
    for said in news or []:
        say(said.role, said.text, "" if said.role == "user" else "dim")
    for attempt in operation.attempts:
        number = f"#{attempt.attempt}"
        if attempt.text is None:
            page.line(f"{number + ' wrote':>12}   ", NOT_KEPT, "dim")
        if attempt.thinking:
            say(f"{number} thought", attempt.thinking, "dim")
        if attempt.text:
            say(f"{number} wrote", attempt.text, "green" if attempt.attempt % 2 else "blue")
        for call in attempt.calls or []:
            say(f"{number} called", f"{call.name} {call.arguments}", "cyan")


def _attempt(page: Page, operation: Operation, attempt: Attempt) -> None:
    who = [f"{attempt.provider}/{attempt.model}".removesuffix("/")]  # a list is of no model
    who += [f"key {attempt.key}"] if attempt.key else []
    who += [] if attempt.purpose == "discovery" else [_reasoning(attempt)]
    who += ["as a probe"] if attempt.probe else []
    page.line(f"{f'#{attempt.attempt}':>7}  ", ", ".join(who))
    for before in operation.attempts:
        if before.attempt == attempt.continues:
            text = f"takes over the answer from #{before.attempt}, {before.provider}/{before.model}"
            if (before.provider, before.model) == (attempt.provider, attempt.model):
                text = f"resumes its own answer from #{before.attempt}"
            page.line(INDENT, text, "magenta")
    for label, names in (("corrected", attempt.corrections), ("dropped", attempt.dropped)):
        if names:
            page.line(INDENT, f"{label}: {', '.join(names)}", "dim")
    page.line(INDENT, _ending(attempt, page.full), "red" if attempt.failure else "")
    if spent := used([attempt]):
        page.line(INDENT, spent, "dim")


def _reasoning(attempt: Attempt) -> str:
    if attempt.reasoning == "default":
        return "default reasoning"
    return f"reasoning {attempt.reasoning} (set by the {attempt.reasoning_chosen_by})"


def _ending(attempt: Attempt, full: bool) -> str:
    written = count(attempt.characters, "character")
    if attempt.duration_ms is None:
        return f"still running, {written} so far"
    took = span(attempt.duration_ms)
    if attempt.outcome == "succeeded":
        first = attempt.first_token_ms
        text = f"answered in {took}" + ("" if first is None else f", first token at {span(first)}")
        stop = attempt.stop_reason or "end"
        return text + STOPS.get(stop, f", stopped by {stop}")
    after = f"after {took}" + (f" and {written}" if attempt.characters else "")
    if not (failure := attempt.failure):
        return f"{attempt.outcome} {after}"
    status = f" {failure.status}" if failure.status not in (None, 200) else ""
    message = " ".join(failure.message.split())
    if len(message) > MESSAGE_SHOWN and not full:
        message = message[:MESSAGE_SHOWN] + "..."
    return f"failed {after}: {failure.kind}{status}, {message}"


def _decision(decision: Decision) -> str:
    text = ACTIONS.get(decision.action, decision.action)
    if decision.delay_s:
        text += f" {'for' if decision.action == 'wait' else 'in'} {span(decision.delay_s * 1000)}"
    if decision.correction:
        text += f": {decision.correction}"
    return f"{text} (rule {decision.rule})"


def _cooldown(cooldown: Cooldown) -> str:
    scope = cooldown.scope
    what = SCOPES[scope.level].format(provider=scope.provider, model=scope.model)
    if cooldown.until is None:
        return f"ends the cooldown of {what}"
    length_s = max((cooldown.until - cooldown.at).total_seconds(), 0)
    return f"cools {what} for {span(length_s * 1000)}"
