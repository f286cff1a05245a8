"""Puts the server together, and runs it on loopback."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import jinja2
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from data.names import printable_name
from pipeline.retrieval.browsing import NoSuchShot
from pipeline.retrieval.editing import ChangedMeanwhile
from pipeline.retrieval.passages import KINDS
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.web import media, selections, shots, work
from pipeline.web.guard import Guard
from pipeline.web.session import Session

HOST = "127.0.0.1"
STATUSES: dict[type[Exception], int] = {NoSuchShot: 404, ChangedMeanwhile: 409}


def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return JSONResponse({"detail": printable_name(f"{first['loc'][-1]}: {first['msg']}.")}, 422)
    if isinstance(error, OSError):
        message = f"Cannot use {error.filename or 'the disk'}: {error.strerror}. Fix that and try again."
        return JSONResponse({"detail": printable_name(message)}, 500)
    return JSONResponse({"detail": printable_name(str(error))}, STATUSES.get(type(error), 400))


def create_app(session: Session, token: str) -> Guard:
    app = FastAPI(openapi_url=None)
    app.state.session = session
    for module in (shots, media, selections, work):
        app.include_router(module.router)
    for kind in (*USER_ERRORS, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    # The markup, the style and the player are shared with index.html.
    app.mount(
        "/static", StaticFiles(packages=[("pipeline.web", "static"), ("pipeline.retrieval", "templates")])
    )
    loaders = [jinja2.PackageLoader("pipeline.web", "static"), jinja2.PackageLoader("pipeline.retrieval")]
    templates = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    page = templates.get_template("app.html").render(kinds=KINDS)
    app.get("/")(lambda: HTMLResponse(page))
    return Guard(app, token)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logging.getLogger("uvicorn.error").disabled = True  # A video that is cut short now is no error.
        await super().shutdown(sockets)


def _warm_up(session: Session) -> None:
    """Load the vectors and the text tower. The page shows any error when the user meets it."""
    with suppress(*USER_ERRORS, OSError):
        session.index.pictures.by_words("a picture")


def listen(ports: Sequence[int]) -> socket.socket:
    """Listen on the first of these ports that is free."""
    for port in ports:
        with suppress(OSError, OverflowError):
            return socket.create_server((HOST, port))
    raise PipelineError(f"Port {port} is taken or not allowed. Name another with --port, or 0 for any.")


def serve(session: Session, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. `announce` is given the address once it can be opened."""
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        create_app(session, token),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    announce(f"http://{HOST}:{listener.getsockname()[1]}/{token}/")
    threading.Thread(target=_warm_up, args=(session,), daemon=True).start()
    try:
        _Server(config).run([listener])
    finally:
        session.close()
