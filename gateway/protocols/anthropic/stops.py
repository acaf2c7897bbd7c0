"""Stop reasons, both ways."""

from gateway.protocols.stream import StopReason

WRITTEN: dict[StopReason, str] = {
    "end": "end_turn",
    "tool_use": "tool_use",
    "length": "max_tokens",
    "stop_sequence": "stop_sequence",
    "safety": "refusal",
    "refusal": "refusal",
    "pause_turn": "pause_turn",
}
_READ: dict[str, StopReason] = {written: stop for stop, written in WRITTEN.items()} | {
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "refusal",
}


def read_stop(reason: str) -> StopReason:
    return _READ.get(reason, "end")
