"""The server's routes and its limits. It needs the `serve` extra."""

import json
import logging
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from keras_capsnet.errors import UserError
from keras_capsnet.export.saved_model import export_saved_model
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.trainer.serving import page
from keras_capsnet.trainer.serving.protocol import Servable
from keras_capsnet.utils.cores import usable_cores

log = logging.getLogger(__name__)

#: The most bytes of a request's body.
MAX_BODY_BYTES = 32 * 2**20
# Each request that is being answered may hold an image at full size. Others wait with their bodies.
_MOST_THREADS, _MOST_CONNECTIONS = 4, 128


def serve(name: str, model: Classifier, saved: Path | None, host: str, port: int) -> None:
    """Answer requests until a signal comes. Without a `saved` version, export one first."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on port {port} of {host}: {error}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a reply waits 40 ms.
        with tempfile.TemporaryDirectory() as folder:
            servable = Servable(name, saved or export_saved_model(model, folder))
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info(f"Try it at {url}/\nClients post to {url}/v1/models/{quote(name)}:predict")
        options = {"log_level": "warning", "limit_concurrency": _MOST_CONNECTIONS}
        uvicorn.Server(uvicorn.Config(application(servable, model), **options)).run([listener])


def application(servable: Servable, model: Classifier) -> Starlette:
    """Return the ASGI application. The page asks `model` itself, which reads more formats."""
    answering = anyio.CapacityLimiter(min(usable_cores(), _MOST_THREADS))
    trying = anyio.CapacityLimiter(1)

    def of_model(answer: Callable[..., Any]) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> Response:
            asked = request.path_params
            version = asked.get("version", int(servable.version))
            if (asked["name"], version) != (servable.name, int(servable.version)):
                known = f"{servable.name}, version {servable.version}"
                raise HTTPException(404, f"Servable not found for request. This one is {known}.")
            given = [await _body(request)] if request.method == "POST" else []
            return await anyio.to_thread.run_sync(lambda: _json(answer(*given)), limiter=answering)

        return endpoint

    async def front(request: Request) -> Response:
        return HTMLResponse(page.front(servable.name, model, MAX_BODY_BYTES))

    async def tried(request: Request) -> Response:
        given = (model, request.query_params.get("name", ""), await _body(request))
        return HTMLResponse(await anyio.to_thread.run_sync(page.answer, *given, limiter=trying))

    routes = [Route("/", front), Route("/try", tried, methods=["POST"])]
    for path in ("/v1/models/{name}/versions/{version:int}", "/v1/models/{name}"):
        routes += [
            Route(f"{path}:predict", of_model(servable.predict), methods=["POST"]),
            Route(f"{path}/metadata", of_model(servable.metadata)),
            Route(path, of_model(servable.status)),
        ]
    refusals = (HTTPException, UserError, ClientDisconnect, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(refusals, _refusal))


async def _body(request: Request) -> bytes:
    """A body that states its length is refused unread, and another as it passes the limit."""
    too_large = HTTPException(413, f"A request may have up to {MAX_BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, UserError | ClientDisconnect):
        return _json({"error": str(error)}, 400)
    return _json({"error": "The server failed on this request. Its log has the reason."}, 500)


def _json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
