"""Styles, scripts and the icon, from a package's `static` folder."""

from functools import partial
from importlib.resources import files

from sanic import HTTPResponse

from gateway.console.site import Site
from gateway.console.visit import Visit

TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def add_assets(site: Site, package: str) -> None:
    for file in files(package).joinpath("static").iterdir():
        if kind := TYPES.get(file.name.rpartition(".")[2]):
            site.get(f"/static/{file.name}", partial(_send, file.read_bytes(), kind), public=True)


async def _send(content: bytes, kind: str, visit: Visit) -> HTTPResponse:
    return HTTPResponse(content, content_type=f"{kind}; charset=utf-8")
