"""Finish reasons, both ways."""

from gateway.protocols.stream import StopReason

WRITTEN: dict[StopReason, str] = {
    "end": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "tool_use": "tool_calls",
    "length": "length",
    "safety": "content_filter",
    "refusal": "content_filter",
}
READ: dict[str, StopReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "safety",
    "safety": "safety",
    "sensitive": "safety",
    "recitation": "safety",
    "refusal": "refusal",
}
# A finish reason that holds one of these words reports a failed generation.
FAILURE_WORDS = ("error", "abort", "malformed", "insufficient_system_resource")
