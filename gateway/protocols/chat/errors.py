"""Our failures, in OpenAI's words."""

from gateway.protocols.codec import Cause, Problem, Refusal
from gateway.protocols.problems import STATUSES, retry_headers
from gateway.protocols.wire_json import present

_TYPES_AND_CODES: dict[Cause, tuple[str, str | None]] = {
    "bad_request": ("invalid_request_error", None),
    "overflow": ("invalid_request_error", "context_length_exceeded"),
    "unauthorized": ("authentication_error", "invalid_api_key"),
    "budget": ("insufficient_quota", "insufficient_quota"),
    "forbidden": ("permission_error", None),
    "not_found": ("invalid_request_error", "not_found"),
    "too_large": ("invalid_request_error", "request_too_large"),
    "rate_limit": ("rate_limit_error", "rate_limit_exceeded"),
    "internal": ("server_error", "server_error"),
    "refused": ("server_error", "provider_refused"),
    "unavailable": ("server_error", "server_error"),
}
# Clients that do not read the code look for one of these two phrases.
_OVERFLOW = "Your input exceeds the context window: this model's maximum context length is less. "


def refusal(problem: Problem) -> Refusal:
    kind, code = _TYPES_AND_CODES[problem.cause]
    lead = _OVERFLOW if problem.cause == "overflow" else ""
    error = {"message": lead + problem.message, "type": kind, "param": None, "code": code}
    body = {"error": error | present(tallygate=problem.account)}
    return Refusal(STATUSES[problem.cause], retry_headers(problem), body)
