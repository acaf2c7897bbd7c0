"""Our failures, in the words of Messages."""

from gateway.protocols.codec import Cause, Problem, Refusal
from gateway.protocols.conversation import Json
from gateway.protocols.problems import STATUSES, retry_headers
from gateway.protocols.wire_json import present

_TYPES: dict[Cause, str] = {
    "bad_request": "invalid_request_error",
    "overflow": "invalid_request_error",
    "unauthorized": "authentication_error",
    "budget": "billing_error",
    "forbidden": "permission_error",
    "not_found": "not_found_error",
    "too_large": "request_too_large",
    "rate_limit": "rate_limit_error",
}


def refusal(problem: Problem) -> Refusal:
    body = _body(problem, _TYPES.get(problem.cause, "api_error"))
    return Refusal(STATUSES[problem.cause], retry_headers(problem), body)


def stream_error(problem: Problem) -> Json:
    # With no status to go by, this is the type on which Claude Code streams again.
    if problem.cause == "unavailable":
        return _body(problem, "overloaded_error")
    return refusal(problem).body


def _body(problem: Problem, kind: str) -> Json:
    # Claude Code compacts on these words.
    lead = "prompt is too long: " if problem.cause == "overflow" else ""
    error = present(type=kind, message=lead + problem.message, tallygate=problem.account)
    return {"type": "error", "error": error}
