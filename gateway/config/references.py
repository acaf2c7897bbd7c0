"""Checks that every name in the settings leads somewhere."""

import re
from collections.abc import Iterator

from gateway.config.agent_tokens import AGENTS, BUILT_IN_AGENT
from gateway.config.mistakes import ConfigError, place, quoted, suggestion
from gateway.config.settings import Budget, Settings
from gateway.providers.catalog import catalog

OWNER = "owner"  # the client that calls with the owner's token
NAME = re.compile(r"[^\s/*]{1,100}")


def check_references(settings: Settings) -> None:
    for table, names in (("providers", settings.providers), ("clients", settings.clients)):
        for name in names:
            if not NAME.fullmatch(name) or not name.isprintable():
                raise ConfigError(f"{place(table, name)}: use a short name with no space, / or *")
    if OWNER in settings.clients:
        raise ConfigError(f"clients.{OWNER}: that name stands for the owner's token; use another")
    if settings.default_provider is not None:
        _check_provider(settings, settings.default_provider, "default_provider")
    for name, route in settings.routes.items():
        if not route.chain:
            where = place("routes", name, "chain")
            raise ConfigError(f'{where}: is empty; list at least one "provider/model"')
        for index, entry in enumerate(route.chain):
            check_model(settings, entry.model, place("routes", name, "chain", index))
    for table, models in (("models", settings.models), ("prices", settings.prices)):
        for model in models:
            check_model(settings, model, place(table, model))
    for index, budget in enumerate(settings.budgets):
        _check_budget(settings, budget, place("budgets", index))


def check_model(settings: Settings, reference: str, where: str) -> None:
    provider, _, model = reference.partition("/")
    if not provider or not model or model != model.strip() or not model.isprintable():
        raise ConfigError(f'{where}: {quoted(reference)} should have the form "provider/model"')
    _check_provider(settings, provider, where)


def check_key_numbers(settings: Settings) -> None:
    """For settings whose providers are complete."""
    for name, route in settings.routes.items():
        for index, entry in enumerate(route.chain):
            provider = entry.model.partition("/")[0]
            count = len(settings.providers[provider].keys or ())
            if entry.key is not None and entry.key > count:
                has = f"its last is key {count}" if count else "it has no keys"
                where = place("routes", name, "chain", index, "key")
                raise ConfigError(f"{where}: {provider} has no key {entry.key}; {has}")


def providers_in_use(settings: Settings) -> Iterator[str]:
    if settings.default_provider is not None:
        yield settings.default_provider
    for route in settings.routes.values():
        for entry in route.chain:
            yield entry.model.partition("/")[0]


def client_names(settings: Settings) -> list[str]:
    """Those that a budget may name."""
    return [OWNER, BUILT_IN_AGENT, *AGENTS, *settings.clients]


def _check_provider(settings: Settings, name: str, where: str) -> None:
    if name not in settings.providers and name not in catalog():
        hint = suggestion(name, [*catalog(), *settings.providers])
        raise ConfigError(f"{where}: unknown provider {quoted(name)}{hint}")


def _check_budget(settings: Settings, budget: Budget, where: str) -> None:
    amounts = [unit for unit in ("usd", "tokens", "requests") if getattr(budget, unit) is not None]
    if len(amounts) != 1:
        has = " and ".join(amounts) or "none"
        raise ConfigError(f"{where}: needs exactly one of usd, tokens and requests, but has {has}")
    # A budget for a misspelt name would never stop anything.
    if budget.provider is not None and budget.provider != "*":
        _check_provider(settings, budget.provider, f"{where}.provider")
    clients = client_names(settings)
    if budget.client is not None and budget.client not in ("*", *clients):
        hint = suggestion(budget.client, clients)
        raise ConfigError(f"{where}.client: unknown client {quoted(budget.client)}{hint}")
