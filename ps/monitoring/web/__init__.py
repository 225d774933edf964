"""The web page and /metrics, on `--http`. A route needs the token unless it is in `_OPEN`.

They share the event loop with the steps, so a handler does little: the page is static files, and
asks every two seconds for what is new.
"""

import asyncio
import json
import logging
import os
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from croupier.errors import CroupierError, InputError, NotFoundError, StateError
from croupier.inference.modelfile import MODEL
from ps.jobs.results import open_result
from ps.monitoring.monitor import Monitor
from ps.monitoring.web.access import Access
from ps.monitoring.web.exporter import make_registry
from ps.monitoring.web.listening import site_at, split_address
from ps.monitoring.web.views import Views
from ps.security.identity import Identity
from ps.settings import Settings

_STATIC = Path(__file__).with_name("static")
_OPEN = {"/", "/sign-out", "/healthz", "/static/style.css", "/static/icon.svg"}
# These must come from the page itself: see `access`.
_ACTIONS = {"/sign-out", "/api/cancel", "/api/model"}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; style-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "croupier",
}
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_STATUSES = {NotFoundError: 404, StateError: 409, InputError: 400, CroupierError: 500}
_LARGEST_FORM_BYTES, _PIECE_BYTES = 8192, 1 << 18

log = logging.getLogger(__name__)
# aiohttp would log a malformed request's lines, and one of them may hold the token.
_silent = logging.Logger("aiohttp", logging.CRITICAL + 1)


def _count(request: web.Request, name: str) -> int:
    text = request.query.get(name, "0")
    if not re.fullmatch("[0-9]{1,18}", text):
        raise InputError(f"`{name}` must be a whole number, 0 or more")
    return int(text)


def _json(value: object) -> web.Response:
    text = json.dumps(value, allow_nan=False, separators=(",", ":"))
    return web.Response(text=text, content_type="application/json")


class _Routes:
    def __init__(self, monitor: Monitor, access: Access, views: Views) -> None:
        self._access = access
        self._master = monitor.master
        self._views = views
        self._registry = make_registry(monitor)
        self._files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
        self._page = (_STATIC / "index.html").read_text("utf-8")
        self._form = (_STATIC / "sign-in.html").read_text("utf-8")

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN and not self._access.allows(request):
            advice = "Sign in, or send `Authorization: Bearer TOKEN`.\n"
            return web.Response(status=401, text=advice, headers=_CHALLENGE)
        if request.path in _ACTIONS and not self._access.is_proven(request):
            return web.Response(
                status=403, text="only Croupier's own page may ask this. Reload it\n"
            )
        try:
            return await handler(request)
        except (web.HTTPException, ConnectionError):
            raise
        except CroupierError as error:
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            return web.Response(status=status, text=f"{error}\n")
        except Exception:
            log.exception("A web request failed")
            return web.Response(status=500, text="internal error: see the master's log\n")

    async def page(self, request: web.Request) -> web.Response:
        text = self._page if self._access.allows(request) else self._form
        return web.Response(text=text, content_type="text/html")

    async def sign_in(self, request: web.Request) -> web.Response:
        offered = None
        if request.content_type == "application/x-www-form-urlencoded":
            with suppress(ValueError, LookupError):  # a wrong or unknown charset
                offered = (await request.post()).get("token")
        if not isinstance(offered, str) or not self._access.is_token(offered):
            text = self._form.replace('role="alert" hidden', 'role="alert"')
            return web.Response(status=401, text=text, content_type="text/html", headers=_CHALLENGE)
        log.info("A browser at %s signed in", request.remote)
        return self._go_home(signed_in=True)

    async def sign_out(self, _: web.Request) -> web.Response:
        return self._go_home(signed_in=False)

    def _go_home(self, *, signed_in: bool) -> web.Response:
        # Relative, like every link of the page, so that a proxy may put it under a path.
        response = web.Response(status=303, headers={"Location": "./"})
        self._access.set_cookie(response, signed_in=signed_in)
        return response

    async def static(self, request: web.Request) -> web.FileResponse:
        if (path := self._files.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        kind = f"{_TYPES[path.suffix]}; charset=utf-8"
        return web.FileResponse(path, headers={"Content-Type": kind, "Cache-Control": "no-cache"})

    async def overview(self, request: web.Request) -> web.Response:
        search = request.query.get("search", ""), request.query.get("state", "")
        jobs = await self._views.jobs(*search, _count(request, "jobs"))
        cluster = self._views.cluster(_count(request, "after_event"))
        return _json(cluster | {"jobs": jobs, "proof": self._access.proof(request)})

    async def job(self, request: web.Request) -> web.Response:
        after = _count(request, "after_step"), _count(request, "after_event")
        return _json(await self._views.job(request.query.get("name", ""), *after))

    def _job_meant(self, request: web.Request) -> str:
        """A page that is out of date must not act on a later job of the same name."""
        job = self._master.status(request.query.get("name", ""))
        try:
            created = float(request.query.get("created", ""))
        except ValueError:
            raise InputError("`created` must be the time at which the job was created") from None
        if created != job.created:
            raise StateError(f"that job was deleted, and another has the name {job.name!r}")
        return job.name

    async def cancel(self, request: web.Request) -> web.Response:
        name = self._job_meant(request)
        log.info("A browser at %s asked to cancel job %s", request.remote, name)
        await self._master.cancel(name)
        return web.Response(status=204)

    async def model(self, request: web.Request) -> web.StreamResponse:
        name = self._job_meant(request)
        stem = re.sub("[^A-Za-z0-9._-]+", "-", name).strip(".-") or "model"
        disposition = f'attachment; filename="{stem}.safetensors"'
        async with open_result(self._master, name, MODEL) as file:
            response = web.StreamResponse(headers={"Content-Disposition": disposition})
            response.content_type = "application/octet-stream"
            response.content_length = os.fstat(file.fileno()).st_size
            await response.prepare(request)
            while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
                await response.write(piece)
        return response

    async def metrics(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": kind})


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def make_app(monitor: Monitor, views: Views, access: Access) -> web.Application:
    routes = _Routes(monitor, access, views)
    app = web.Application(middlewares=[routes.guard], client_max_size=_LARGEST_FORM_BYTES)
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/", routes.page)
    app.router.add_post("/", routes.sign_in)
    app.router.add_post("/sign-out", routes.sign_out)
    app.router.add_get("/static/{name}", routes.static)
    app.router.add_get("/api/overview", routes.overview)
    app.router.add_get("/api/job", routes.job)
    app.router.add_post("/api/cancel", routes.cancel)
    app.router.add_get("/api/model", routes.model, allow_head=False)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/healthz", _healthy)
    return app


@asynccontextmanager
async def serve_page(
    address: str, identity: Identity, monitor: Monitor, settings: Settings
) -> AsyncIterator[None]:
    """`settings` are the operator's, with the port that gRPC was given."""
    host, port = split_address(address)
    tls = None
    if identity.certificate_file:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(identity.certificate_file, identity.key_file)
    app = make_app(monitor, Views(monitor, settings), Access(identity.token, tls is not None))
    runner = web.AppRunner(app, access_log=None, logger=_silent, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await site_at(runner, host, port, ssl_context=tls).start()
        except OSError:
            raise InputError(
                f"--http: cannot listen on {address}: it is in use, or not this machine's"
            ) from None
        scheme = "https" if tls else "http"
        log.info("The web page is at %s://%s:%d/", scheme, host, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
