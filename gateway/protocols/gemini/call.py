"""Writes a call to a Gemini provider."""

import re
from dataclasses import replace
from urllib.parse import quote

import orjson

from gateway.protocols.codec import Call, Target
from gateway.protocols.conversation import Json, Request, Tool
from gateway.protocols.dialect import Dialect
from gateway.protocols.gemini.call_contents import carries, write_contents
from gateway.protocols.gemini.decoder import GeminiDecoder
from gateway.protocols.gemini.request import SCHEMA_FIELDS
from gateway.protocols.gemini.spelling import child
from gateway.protocols.gemini.thinking import set_thinking
from gateway.protocols.history import Prepared, prepare
from gateway.protocols.parameters import drop_parameters
from gateway.protocols.schemas import to_openapi
from gateway.protocols.wire_json import present, without

_DIALECT = Dialect("gemini", 64, re.compile(r"[!-~]+"), carries, name_starts_with_letter=True)
_OWN_DIALECT = replace(_DIALECT, unsigned_thinking=True)
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_MAX_STOP_SEQUENCES = 5


def write_call(request: Request, target: Target) -> Call:
    prepared = prepare(request, target, _OWN_DIALECT if request.protocol == "gemini" else _DIALECT)
    subset = target.quirks.schema_dialect == "gemini"
    if prepared.like:
        body, config = _passed_on(request, prepared)
    else:
        body, config = _translated(request, prepared), _config(request, prepared, subset)
    body["contents"] = write_contents(prepared, target.quirks)
    if prepared.toolbox.tools:
        body["tools"] = _tools(prepared.toolbox.tools, subset)
    config |= present(maxOutputTokens=prepared.max_output)
    reasoning = set_thinking(config, request, target, prepared)
    if "thinkingConfig" in drop_parameters(config, target, prepared, SCHEMA_FIELDS):
        reasoning = "default"
    if config:
        body["generationConfig"] = config
    drop_parameters(body, target, prepared, ("generationConfig",))
    model = quote(target.model.removeprefix("models/"), safe="")
    return Call(
        f"/models/{model}:streamGenerateContent?alt=sse",
        {"content-type": "application/json"},
        orjson.dumps(body),
        sorted(prepared.dropped),
        reasoning,
        GeminiDecoder(prepared, target.issuer),
    )


def _passed_on(request: Request, prepared: Prepared) -> tuple[Json, Json]:
    body = without(request.native, "model", "generationConfig")
    config = child(request.native, "generationConfig")
    if request.output_schema and not prepared.output_schema:
        config = without(config, *SCHEMA_FIELDS)
    if (choice := request.tool_choice) and (choice.name or choice.allowed):
        names = (choice.name,) if choice.name else choice.allowed or ()
        offered = zip(request.tools, prepared.toolbox.tools, strict=True)
        renamed = {own.name: sent.name for own, sent in offered}
        tool_config = child(body, "toolConfig")
        calling = child(tool_config, "functionCallingConfig")
        calling["allowedFunctionNames"] = [renamed.get(name, name) for name in names]
        body["toolConfig"] = tool_config | {"functionCallingConfig": calling}
    return body, config


def _translated(request: Request, prepared: Prepared) -> Json:
    body: Json = {}
    if prepared.system:
        body["systemInstruction"] = {"parts": [{"text": part.text} for part in prepared.system]}
    if choice := prepared.toolbox.choice:
        names = [choice.name] if choice.name else None
        calling = present(mode=_MODES[choice.mode], allowedFunctionNames=names)
        body["toolConfig"] = {"functionCallingConfig": calling}
    if request.parallel_calls is False and prepared.toolbox.tools:
        prepared.dropped.add("ban on parallel calls")
    return body


def _config(request: Request, prepared: Prepared, subset: bool) -> Json:
    if len(request.stop_sequences) > _MAX_STOP_SEQUENCES:
        prepared.dropped.add("stop sequences after the fifth")
    config = present(
        temperature=request.temperature,
        topP=request.top_p,
        topK=request.top_k,
        stopSequences=request.stop_sequences[:_MAX_STOP_SEQUENCES] or None,
    )
    if output := prepared.output_schema:
        config["responseMimeType"] = "application/json"
        if output.schema and subset:
            config["responseSchema"] = to_openapi(output.schema)
        elif output.schema:
            config["responseJsonSchema"] = output.schema
    return config


def _tools(tools: list[Tool], subset: bool) -> list[Json]:
    functions = [_function(tool, subset) for tool in tools if tool.kind != "hosted"]
    hosted = [tool.native for tool in tools if tool.kind == "hosted" and tool.native]
    return [{"functionDeclarations": functions}, *hosted] if functions else hosted


def _function(tool: Tool, subset: bool) -> Json:
    own = (tool.native or present(description=tool.description or None)) | {"name": tool.name}
    if not subset:
        return own if tool.native else own | {"parametersJsonSchema": tool.schema}
    own = without(own, "parameters", "parametersJsonSchema")
    # An object with no properties is refused.
    has_parameters = tool.schema and tool.schema.get("properties")
    return own | {"parameters": to_openapi(tool.schema or {})} if has_parameters else own
