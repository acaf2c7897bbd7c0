"""The figures in a complaint, and the changes to a call that are certain to answer it."""

import re

from gateway.failures.complaint import Complaint
from gateway.failures.failure import Cure
from gateway.failures.signs import OUTPUT_TOO_HIGH, STALE_SIGNATURE, UNSUPPORTED
from ledger.events import Kind

MIN_USEFUL_OUTPUT = 256  # with less room than this, the conversation itself is too long

# Losing one of these changes how an answer is sampled, cached or labelled, not what was asked.
TUNING_PARAMETERS = (
    "temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty",
    "repetition_penalty", "reasoning_effort", "reasoning", "thinking", "verbosity", "service_tier",
    "stream_options", "parallel_tool_calls", "store", "metadata", "user", "safety_identifier",
    "prompt_cache_key", "prompt_cache_retention", "context_management",
)  # fmt: skip

_WINDOW = (
    r"tokens > (\d+) maximum",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"(?:context.(?:length|window|size)|prompt length|model length|token limit|max_seq_len)"
    r"(?: is| of|:)?(?: only)? \(?(\d+)",
    r"(\d+) maximum context length",
    r"(?:tokens allowed|the limit of|while limit is|max_new_tokens must be <=) \(?(\d+)",
    r"input length should be \[1, ?(\d+)\]",
)
_PROMPT = (
    r"context limit: (\d+) \+",
    r"request has (\d+) input tokens",
    r"given: (\d+) inputs tokens",
    r"(\d+) tokens from the input",
)
_TOTAL_AND_OUTPUT = (
    r"requested (?:about )?(\d+) tokens \(.{0,120}?(\d+) (?:in|for) the (?:compl|outp)"
)
_REFUSED_PARAMETER = (
    r"(?:unsupported|unknown|unrecognized|unexpected) (?:request |keyword )?"
    r"(?:parameter|argument|field|value)s?(?: supplied)?:? ([\w.\[\]]+)",
    r"does not support (?:the )?parameters?:? \[?([\w.]+)",
    r"unknown name (\w+): cannot find field",
    r"([\w.\[\]]+): extra inputs are not permitted",
    r"(?:^|property |parameter |\| )([\w.]+) is (?:not supported|unsupported|deprecated)",
    r"temperature and (top_p) cannot both",
)
_IMAGE = r"(?:\bimage(?:s|_url)?\b|\bvision\b|multi-?modal)"
# (wording, the quirk, its value)
_QUIRKS: tuple[tuple[str, str, object], ...] = (
    (
        r"prefill|ending with a model turn|must end with a user|last (?:message|role).{0,30}user",
        "prefill",
        False,
    ),
    (
        r"reasoning_content.{0,60}(?:must be passed back|is missing)|missing reasoning_content",
        "reasoning_replay",
        "require",
    ),
    (
        rf"reasoning_content.{{0,40}}(?:{UNSUPPORTED}|not permitted)"
        r"|(?:unknown|unrecognized) \w+:? \S{0,40}reasoning_content"
        r"|messages\S{1,30}reasoning: extra inputs|property reasoning is unsupported",
        "reasoning_replay",
        "strip",
    ),
    (r"tool call id was.{0,120}with a length of 9", "call_id_form", "nine_characters"),
    (r"missing an? thought.?signature", "signed_calls", True),
    (r"thinking\.type\.enabled is not supported", "thinking_style", "adaptive"),
    (r"adaptive thinking is not supported", "thinking_style", "budget"),
    (r"system message must be at the beginning|unexpected role system", "late_system", False),
    (r"unknown name .{0,60}function_?declarations", "schema_dialect", "gemini"),
    (
        rf"(?:{UNSUPPORTED}|found that support|unknown variant) (?:the )?{_IMAGE}"
        rf"(?! (?:format|type|size|url|mime))"
        rf"|{_IMAGE}(?: inputs?| input modality| content)? (?:is |are )?{UNSUPPORTED}"
        r"|not a multi-?modal model|at most 0 image|不支持图[像片]",
        "images",
        False,
    ),
)
_OTHER_SPELLING = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


def context_window(complaint: Complaint) -> int | None:
    named = complaint.fields.get("n_ctx", "")
    if re.fullmatch(r"[1-9][0-9]{0,8}", named):
        return int(named)
    return _figure(_WINDOW, complaint.text)


def find_cure(kind: Kind, complaint: Complaint) -> Cure | None:
    match kind:
        case "invalid_request" if _has_stale_signature(complaint):
            return Cure("strip_signatures")
        case "context_window_exceeded":
            return _fit_output(complaint)
        case "incompatible":
            return _cap_output(complaint.text) or _quirk(complaint.text) or _parameter(complaint)
    return None


def _has_stale_signature(complaint: Complaint) -> bool:
    return "invalid_encrypted_content" in complaint.codes or any(
        re.search(wording, complaint.text) for wording in STALE_SIGNATURE
    )


def _fit_output(complaint: Complaint) -> Cure | None:
    window, prompt = context_window(complaint), _figure(_PROMPT, complaint.text)
    if parts := re.search(_TOTAL_AND_OUTPUT, complaint.text):
        prompt = int(parts[1]) - int(parts[2])
    if window is None or prompt is None or window - prompt < MIN_USEFUL_OUTPUT:
        return None
    return Cure("limit_output", value=window - prompt)


def _cap_output(text: str) -> Cure | None:
    for wording in OUTPUT_TOO_HIGH:
        if found := re.search(wording, text):
            cap = int(found[1]) - (found.lastgroup == "exclusive")
            return Cure("limit_output", value=cap) if cap > 0 else None
    return None


def _quirk(text: str) -> Cure | None:
    for wording, quirk, value in _QUIRKS:
        if re.search(wording, text):
            return Cure("set_quirk", quirk, value)
    return None


def _parameter(complaint: Complaint) -> Cure | None:
    named = (found[1] for w in _REFUSED_PARAMETER if (found := re.search(w, complaint.text)))
    name = complaint.fields.get("param") or next(named, "").rstrip(".]")
    if name in _OTHER_SPELLING:
        return Cure("set_quirk", "max_tokens_field", _OTHER_SPELLING[name])
    return Cure("drop_parameter", name) if name in TUNING_PARAMETERS else None


def _figure(wordings: tuple[str, ...], text: str) -> int | None:
    return next((int(found[1]) for w in wordings if (found := re.search(w, text))), None)
