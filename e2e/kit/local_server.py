"""Stand-ins for Ollama, Ollama Cloud and LM Studio, written from their documentation."""

from aiohttp import web

from e2e.kit.script import ToolCall

MAXIMUM = 131_072


def add_local_server(host, name, context, calls_tools=True):
    """A provider that loads its model, at `context`, when it is first called."""

    def script(call):
        provider.loaded = provider.context
        if "get_weather" in call.tools and calls_tools:
            return [ToolCall("get_weather", {"city": "Paris"})]
        return ["From nearby."]

    def running(request):
        row = {
            "name": f"{provider.model}:latest",
            "digest": "a1",
            "context_length": provider.loaded,
        }
        return web.json_response({"models": [row] if provider.loaded else []})

    def shown(request):
        info = {"general.architecture": "qwen3", "qwen3.context_length": MAXIMUM}
        abilities = ["completion", *(["tools"] if calls_tools else [])]
        return web.json_response({"model_info": info, "capabilities": abilities})

    def downloaded(request):
        instance = {"id": provider.model, "config": {"context_length": provider.loaded}}
        row = {"key": provider.model, "max_context_length": MAXIMUM}
        row["loaded_instances"] = [instance] if provider.loaded else []
        return web.json_response({"models": [row]})

    provider = host.add("chat", script)
    provider.context, provider.loaded = context, None
    provider.settings["quirks"] = {"probe": name}
    provider.pages = {"api/ps": running, "api/show": shown, "api/v1/models": downloaded}
    return provider
