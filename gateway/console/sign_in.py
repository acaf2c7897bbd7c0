"""Signing in, by the owner's token or a one-time link, and out."""

from functools import partial

from sanic import HTTPResponse

from gateway.console.access import SESSION_S, Access
from gateway.console.site import Site, cookie_name
from gateway.console.visit import ROOT, Visit
from gateway.server.guards import same_token


def add_pages(site: Site) -> None:
    site.get("/enter", partial(_by_link, site.access), public=True)
    site.post("/sign-in", partial(_by_token, site.access), public=True)
    site.post("/sign-out", partial(_out, site.access))


async def _by_link(access: Access, visit: Visit) -> HTTPResponse:
    if access.redeem(visit.arg("code")):
        return _admit(access, visit, ROOT)
    if visit.session:
        return visit.redirect(ROOT)
    return visit.render("sign_in.html", 401, problem="That link was used already, or is too old.")


async def _by_token(access: Access, visit: Visit) -> HTTPResponse:
    if not same_token(visit.field("token").strip(), visit.runtime.owner_token):
        return visit.render("sign_in.html", 401, problem="That is not the owner's token.")
    wanted = visit.field("next")
    is_ours = wanted.startswith(f"{ROOT}/") and wanted.isascii() and wanted.isprintable()
    return _admit(access, visit, wanted if is_ours else ROOT)


def _admit(access: Access, visit: Visit, location: str) -> HTTPResponse:
    response, request = visit.redirect(location), visit.request
    over_tls = request.headers.get("origin", "").startswith("https:")
    response.add_cookie(
        cookie_name(request),
        access.sign_in().cookie,
        path=ROOT,
        max_age=SESSION_S,
        httponly=True,
        samesite="Strict",
        secure=over_tls or request.headers.get("x-forwarded-proto") == "https",
    )
    return response


async def _out(access: Access, visit: Visit) -> HTTPResponse:
    if visit.session:
        access.sign_out(visit.session)
    response = visit.redirect(ROOT)
    response.add_cookie(cookie_name(visit.request), "", path=ROOT, max_age=0, secure=False)
    return response
