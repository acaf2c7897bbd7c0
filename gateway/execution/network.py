"""The real transport: aiohttp behind httpx's interface, with the environment's proxies."""

import ipaddress
import urllib.request

import httpx
from httpx_aiohttp import AiohttpTransport

LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=30)


class Network(httpx.AsyncBaseTransport):
    """Used without an httpx client, so no cookie is kept and no redirect followed."""

    def __init__(self) -> None:
        self._tls = httpx.create_ssl_context()
        self._transports: dict[tuple[str, str], AiohttpTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = request.url.scheme, request.url.host
        if origin not in self._transports:
            proxy = _proxy_for(*origin)
            self._transports[origin] = AiohttpTransport(self._tls, limits=LIMITS, proxy=proxy)
        return await self._transports[origin].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _proxy_for(scheme: str, host: str) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or _is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    return httpx.Proxy(url if "://" in url else f"http://{url}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
