"""How a provider or model departs from its protocol. Codecs read these flags, never a name."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Quirks(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # None means unknown: try it.
    tools: bool | None = None
    images: bool | None = None
    documents: bool | None = None
    output_schema: bool | None = None
    # Whether a trailing assistant turn is continued, and the flag that asks for it.
    prefill: bool = False
    prefill_dialect: Literal["plain", "prefix", "partial", "continue_final_message"] = "plain"
    # None keeps a Chat client's own spelling, and is `max_tokens` otherwise.
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    # Earlier turns' reasoning on Chat: left out, sent where there is some, or always sent.
    reasoning_replay: Literal["strip", "replay", "require"] = "replay"
    # `gemini` cuts tool schemas down to the subset that Gemini's `parameters` takes.
    schema_dialect: Literal["full", "gemini"] = "full"
    # Request fields that the provider refuses.
    drop_parameters: tuple[str, ...] = ()
