"""How each kind of server tells what it runs a model with. No I/O."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlencode

import orjson

from gateway.protocols.model_pages import token_limit


@dataclass(frozen=True, slots=True)
class Running:
    context: int | None = None  # None: it is not loaded, or the server does not say
    build: str = ""
    tools: bool | None = None  # where the server's word is taken for it


@dataclass(frozen=True, slots=True)
class Question:
    path: str  # from the server's root
    read: Callable[[Any], Running]
    body: bytes = b""


def root_of(base_url: str) -> str:
    return re.sub(r"/v1$", "", base_url)


def question(server: str, model: str) -> Question:
    if server == "llamacpp":  # only a router of several models reads the query
        return Question(f"/props?{urlencode({'model': model})}", _llamacpp)
    if server == "lmstudio":
        return Question("/api/v1/models", partial(_lmstudio, model))
    if is_hosted(server, model):
        return Question("/api/show", _ollama_cloud, orjson.dumps({"model": model}))
    return Question("/api/ps", partial(_ollama, model))


def is_hosted(server: str, model: str) -> bool:
    """A local Ollama passes a model with a `cloud` tag on to Ollama Cloud."""
    passed_on = server == "ollama" and model.endswith((":cloud", "-cloud")) and ":" in model
    return passed_on or server == "ollama-cloud"


def _llamacpp(body: Any) -> Running:
    """`n_ctx` is one slot's share here, which is what one request may fill."""
    context = token_limit(_at(body, "default_generation_settings", "n_ctx"))
    return Running(context, _mark(_at(body, "model_path"), _at(body, "chat_template")))


def _ollama(model: str, body: Any) -> Running:
    """Only the list of loaded models has the real size. `/api/show` has the model's maximum."""
    for row in _rows(body, "models"):
        if str(row.get("name")).lower() in (model.lower(), f"{model.lower()}:latest"):
            return Running(token_limit(row.get("context_length")), _mark(row.get("digest")))
    return Running()


def _ollama_cloud(body: Any) -> Running:
    """Hosted models run at their maximum."""
    architecture = _at(body, "model_info", "general.architecture")
    context = token_limit(_at(body, "model_info", f"{architecture}.context_length"))
    abilities = _at(body, "capabilities")
    return Running(context, tools="tools" in abilities if isinstance(abilities, list) else None)


def _lmstudio(model: str, body: Any) -> Running:
    """A model may be loaded twice. Unless the name picks one instance, the smallest counts."""
    loaded = [(m, one) for m in _rows(body, "models") for one in _rows(m, "loaded_instances")]
    named = [(m, one) for m, one in loaded if one.get("id") == model]
    found = [
        (context, _mark(m.get("key"), m.get("size_bytes")))
        for m, one in named or [(m, one) for m, one in loaded if m.get("key") == model]
        if (context := token_limit(_at(one, "config", "context_length")))
    ]
    return Running(*min(found)) if found else Running()


def _at(node: Any, *names: str) -> Any:
    for name in names:
        node = node.get(name) if isinstance(node, dict) else None
    return node


def _rows(node: Any, name: str) -> list[dict[str, Any]]:
    rows = _at(node, name)
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def _mark(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts)).hexdigest()[:12]
