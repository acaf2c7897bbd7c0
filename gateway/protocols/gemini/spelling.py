"""Protobuf's JSON has two spellings for each field, and lets one object stand for a list."""

import re
from collections.abc import Iterator

from gateway.protocols import fields
from gateway.protocols.conversation import Json

# Only the fields that we read are respelt, so that the others pass through as they came.
_READ = """
    generateContentRequest systemInstruction generationConfig toolConfig cachedContent
    functionCall functionResponse inlineData fileData thoughtSignature mimeType fileUri displayName
    executableCode codeExecutionResult functionDeclarations parametersJsonSchema computerUse
    functionCallingConfig allowedFunctionNames maxOutputTokens stopSequences topP topK
    candidateCount responseMimeType responseSchema responseJsonSchema
    thinkingConfig thinkingBudget thinkingLevel includeThoughts
"""
_CAMEL = {re.sub("([A-Z])", r"_\1", name).lower(): name for name in _READ.split()}


def camel(node: Json) -> Json:
    """A copy with the object's own fields in camel case, less those that are null."""
    return {_CAMEL.get(key, key): value for key, value in node.items() if value is not None}


def child(node: Json, key: str, where: str = "") -> Json:
    return camel(fields.optional(node, key, dict, where) or {})


def children(node: Json, key: str, where: str = "") -> Iterator[tuple[Json, str]]:
    holder = {key: [node[key]]} if isinstance(node.get(key), dict) else node
    return ((camel(item), at) for item, at in fields.objects(holder, key, where))
