"""Our failures, in the forms that make Codex wait, retry or stop."""

from dataclasses import replace

from gateway.protocols.chat.errors import refusal as openai_refusal
from gateway.protocols.codec import Cause, Problem, Refusal
from gateway.protocols.conversation import Json
from gateway.protocols.problems import retry_headers

# Codex retries every code but a few. `invalid_prompt` is the general one that stops it.
_STREAM_CODES: dict[Cause, str] = {
    "overflow": "context_length_exceeded",
    "budget": "insufficient_quota",
    "rate_limit": "rate_limit_exceeded",
    "unavailable": "server_error",
    "internal": "server_error",
}


def refusal(problem: Problem) -> Refusal:
    refused = openai_refusal(problem)
    # Codex retries a 402, but stops at a 429 that names no wait.
    return replace(refused, status=429) if problem.cause == "budget" else refused


def stream_error(problem: Problem) -> Json:
    error: Json = openai_refusal(problem).body["error"]
    error["code"] = _STREAM_CODES.get(problem.cause, "invalid_prompt")
    if problem.cause == "rate_limit":
        # Codex takes its wait from the first such phrase.
        wait = retry_headers(problem)["retry-after"]
        error["message"] = f"Please try again in {wait}s. {error['message']}"
    return error
