"""The status and headers that make a client wait, retry or stop."""

from gateway.protocols.codec import Cause, Problem

STATUSES: dict[Cause, int] = {
    "bad_request": 400,
    "overflow": 400,
    "unauthorized": 401,
    "budget": 402,  # clients retry a 429
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "rate_limit": 429,
    "internal": 500,
    "refused": 502,
    "unavailable": 503,
}
# Claude Code ends its run on a longer wait.
MAX_RETRY_AFTER_S = 60


def retry_headers(problem: Problem) -> dict[str, str]:
    if problem.cause not in ("rate_limit", "unavailable", "internal"):
        return {"x-should-retry": "false"}
    if problem.retry_after_s is None and problem.cause != "rate_limit":
        return {}
    # Codex ends its run on a 429 that names no wait.
    return {"retry-after": str(min(max(problem.retry_after_s or 1, 1), MAX_RETRY_AFTER_S))}
