"""Where Gemini keeps thought signatures. A signature's form names the kind of part that had it."""

import base64

ON_CALL = "call"
ON_THOUGHT = "thought"
ON_NEXT = "next"  # on the text or other part that follows it in the neutral form
ON_EMPTY = "empty"  # on an empty text, as at the end of a stream

# Google documents these for a call that no Gemini model made.
FOREIGN = "skip_thought_signature_validator"
_STAND_INS = (FOREIGN, "context_engineering_is_the_way_to_go")
STAND_INS = frozenset(_STAND_INS) | {base64.b64encode(s.encode()).decode() for s in _STAND_INS}
