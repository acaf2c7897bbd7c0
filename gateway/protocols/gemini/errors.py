"""Our failures, in Google's words."""

from gateway.protocols.codec import Cause, Problem, Refusal
from gateway.protocols.problems import STATUSES, retry_headers
from gateway.protocols.wire_json import present

_NAMES: dict[Cause, str] = {
    "bad_request": "INVALID_ARGUMENT",
    "overflow": "INVALID_ARGUMENT",
    "too_large": "INVALID_ARGUMENT",
    "unauthorized": "UNAUTHENTICATED",
    "forbidden": "PERMISSION_DENIED",
    "not_found": "NOT_FOUND",
    "budget": "FAILED_PRECONDITION",
    "refused": "FAILED_PRECONDITION",
    "rate_limit": "RESOURCE_EXHAUSTED",
    "unavailable": "UNAVAILABLE",
    "internal": "INTERNAL",
}
_OVERFLOW = "The input token count exceeds the maximum number of tokens allowed: "
_RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"


def refusal(problem: Problem) -> Refusal:
    status, headers = STATUSES[problem.cause], retry_headers(problem)
    # Gemini CLI reads the wait from here, and not from the header.
    wait = headers.get("retry-after")
    error = present(
        code=status,
        message=(_OVERFLOW if problem.cause == "overflow" else "") + problem.message,
        status=_NAMES[problem.cause],
        details=[{"@type": _RETRY_INFO, "retryDelay": f"{wait}s"}] if wait else None,
        tallygate=problem.account,
    )
    return Refusal(status, headers, {"error": error})
