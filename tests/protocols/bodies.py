"""One conversation that uses every feature, as each protocol's clients write it.

Each entry of a history is what one request adds, so every start of it is a request of its own.
"""

PNG, SHOT, PDF, SCAN = "UE5HUE5H", "U0hPVFNI", "UERGUERG", "U0NBTlND"
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
VERDICT = {"type": "object", "properties": {"verdict": {"type": "string"}}}
READ = {"name": "read", "description": "Reads a file."}
HISTORY_FIELD = {
    "anthropic": "messages",
    "chat": "messages",
    "responses": "input",
    "gemini": "contents",
}


def says(protocol, text, role="user"):
    if protocol == "gemini":
        return {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}
    return {"role": role, "content": text}


def _anthropic():
    def media(kind, data):
        media_type = "image/png" if kind == "image" else "application/pdf"
        return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}

    def use(name):
        return {"type": "tool_use", "id": f"call_{name}", "name": "read", "input": {"path": name}}

    def result(name, *more):
        content = [{"type": "text", "text": f"Inside {name}"}, *more]
        return {"type": "tool_result", "tool_use_id": f"call_{name}", "content": content}

    ask = [{"type": "text", "text": "Compare."}, media("image", PNG), media("document", PDF)]
    results = [result("a", media("image", SHOT)), result("b", media("document", SCAN))]
    return [
        [{"role": "user", "content": ask}],
        [
            {"role": "assistant", "content": [use("a"), use("b")]},
            {"role": "user", "content": results},
        ],
    ]


def _chat():
    def image(data):
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    def file(data):
        inner = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
        return {"type": "file", "file": inner}

    def use(name):
        function = {"name": "read", "arguments": f'{{"path":"{name}"}}'}
        return {"id": f"call_{name}", "type": "function", "function": function}

    def result(name, more):
        content = [{"type": "text", "text": f"Inside {name}"}, more]
        return {"role": "tool", "tool_call_id": f"call_{name}", "content": content}

    ask = [{"type": "text", "text": "Compare."}, image(PNG), file(PDF)]
    calls = {"role": "assistant", "content": None, "tool_calls": [use("a"), use("b")]}
    return [
        [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": ask}],
        [calls, result("a", image(SHOT)), result("b", file(SCAN))],
    ]


def _responses():
    def image(data):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}

    def file(data):
        data = f"data:application/pdf;base64,{data}"
        return {"type": "input_file", "filename": "a.pdf", "file_data": data}

    def use(name):
        call = {"type": "function_call", "call_id": f"call_{name}", "name": "read"}
        return call | {"arguments": f'{{"path":"{name}"}}'}

    def result(name, more):
        output = [{"type": "input_text", "text": f"Inside {name}"}, more]
        return {"type": "function_call_output", "call_id": f"call_{name}", "output": output}

    ask = [{"type": "input_text", "text": "Compare."}, image(PNG), file(PDF)]
    return [
        [{"role": "user", "content": ask}],
        [use("a"), use("b"), result("a", image(SHOT)), result("b", file(SCAN))],
    ]


def _gemini():
    def inline(media_type, data):
        return {"inlineData": {"mimeType": media_type, "data": data}}

    def use(name):
        return {"functionCall": {"id": f"call_{name}", "name": "read", "args": {"path": name}}}

    def result(name, more):
        inner = {"id": f"call_{name}", "name": "read", "response": {"output": f"Inside {name}"}}
        return {"functionResponse": inner | {"parts": [more]}}

    ask = [{"text": "Compare."}, inline("image/png", PNG), inline("application/pdf", PDF)]
    results = [result("a", inline("image/png", SHOT)), result("b", inline("application/pdf", SCAN))]
    return [
        [{"role": "user", "parts": ask}],
        [{"role": "model", "parts": [use("a"), use("b")]}, {"role": "user", "parts": results}],
    ]


def history(protocol):
    opening = {"anthropic": _anthropic, "chat": _chat, "responses": _responses, "gemini": _gemini}
    late = "developer" if protocol == "responses" else "system"  # on Gemini, user text
    return [
        *opening[protocol](),
        [
            says(protocol, "They differ.", "assistant"),
            says(protocol, "How?"),
            says(protocol, "Mind the time.", late),
        ],
        [says(protocol, "In size.", "assistant"), says(protocol, "Thanks.")],
    ]


def tools(protocol, name="read", schema=PATH):
    tool = READ | {"name": name}
    declared = {
        "anthropic": tool | {"input_schema": schema},
        "chat": {"type": "function", "function": tool | {"parameters": schema}},
        "responses": {"type": "function", **tool, "parameters": schema},
        "gemini": {"functionDeclarations": [tool | {"parametersJsonSchema": schema}]},
    }
    return {"tools": [declared[protocol]]}


def _generation(**settings):
    return {"generationConfig": settings}


def _calling(mode, **more):
    return {"toolConfig": {"functionCallingConfig": {"mode": mode, **more}}}


SYSTEM = {
    "anthropic": {"system": "Be brief."},
    "chat": {},  # it opens the history
    "responses": {"instructions": "Be brief."},
    "gemini": {"systemInstruction": {"parts": [{"text": "Be brief."}]}},
}
# A protocol is absent from a setting that its clients cannot ask for.
SETTINGS = {
    "forced tool": {
        "anthropic": {"tool_choice": {"type": "tool", "name": "read"}},
        "chat": {"tool_choice": {"type": "function", "function": {"name": "read"}}},
        "responses": {"tool_choice": {"type": "function", "name": "read"}},
        "gemini": _calling("ANY", allowedFunctionNames=["read"]),
    },
    "any tool": {
        "anthropic": {"tool_choice": {"type": "any"}},
        "chat": {"tool_choice": "required"},
        "responses": {"tool_choice": "required"},
        "gemini": _calling("ANY"),
    },
    "no tool": {
        "anthropic": {"tool_choice": {"type": "none"}},
        "chat": {"tool_choice": "none"},
        "responses": {"tool_choice": "none"},
        "gemini": _calling("NONE"),
    },
    "one call at a time": {
        "anthropic": {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        "chat": {"parallel_tool_calls": False},
        "responses": {"parallel_tool_calls": False},
    },
    "output schema": {
        "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": VERDICT}}},
        "chat": {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": VERDICT},
            }
        },
        "responses": {
            "text": {"format": {"type": "json_schema", "name": "answer", "schema": VERDICT}}
        },
        "gemini": _generation(responseMimeType="application/json", responseJsonSchema=VERDICT),
    },
    "stop sequences": {
        "anthropic": {"stop_sequences": ["END"]},
        "chat": {"stop": "END"},
        "gemini": _generation(stopSequences=["END"]),
    },
    "output limit": {
        "anthropic": {"max_tokens": 777},
        "chat": {"max_completion_tokens": 777},
        "responses": {"max_output_tokens": 777},
        "gemini": _generation(maxOutputTokens=777),
    },
    "temperature": {
        "anthropic": {"temperature": 0.5},
        "chat": {"temperature": 0.5},
        "responses": {"temperature": 0.5},
        "gemini": _generation(temperature=0.5),
    },
    "top_k": {"anthropic": {"top_k": 5}, "chat": {"top_k": 5}, "gemini": _generation(topK=5)},
    "reasoning": {
        "anthropic": {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
        "chat": {"reasoning_effort": "low"},
        "responses": {"reasoning": {"effort": "low"}},
        "gemini": _generation(thinkingConfig={"thinkingLevel": "LOW"}),
    },
}


def body(protocol, entries=None, **fields):
    frame = {
        "anthropic": {"model": "asked", "max_tokens": 64_000, "stream": True},
        "chat": {"model": "asked", "stream": True, "stream_options": {"include_usage": True}},
        "responses": {"model": "asked", "stream": True, "store": False},
        "gemini": {},
    }[protocol]
    said = {HISTORY_FIELD[protocol]: entries or [says(protocol, "Hello")]}
    return frame | SYSTEM[protocol] | tools(protocol) | said | fields


def conversation(protocol, turns=None):
    return body(protocol, [entry for turn in history(protocol)[:turns] for entry in turn])
