"""Added by fission-gitops. It serves a WSGI or ASGI app, such as Flask's or FastAPI's, on Fission's Python runtimes."""

import asyncio
import importlib
import inspect
import io
import json
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "fission-gitops-adapter.json").read_text())


@dataclass
class Call:
    method: str
    # With the query, and not decoded.
    url: str
    # Names are in lower case.
    headers: dict[str, str]
    body: bytes

    def locate(self) -> tuple[str, str, str]:
        """Splits what the caller asked for into the place where the app is mounted, the rest, and the query."""
        url = self.headers.get("x-fission-full-url")
        # A check or `invoke` calls the function by its name, and says which route it stands for.
        if url is None or url.startswith("/fission-function/"):
            url = self.headers.get("x-original-url")
        prefix = os.environ.get("ROUTE_PREFIX", "")
        if url is None or not url.startswith(prefix):
            path, _, query = self.url.partition("?")
            return "", path, query
        path, _, query = url.removeprefix(prefix).partition("?")
        mount = next((it for it in SETTINGS.get("mounts", []) if f"{path}/".startswith(f"{it}/")), "")
        return prefix + mount, path.removeprefix(mount) or "/", query

    @property
    def scheme(self) -> str:
        return "https" if self.headers.get("x-forwarded-proto") == "https" else "http"

    @property
    def public_headers(self) -> dict[str, str]:
        """The router puts the pod's address in `Host`, which a redirect must not name."""
        return self.headers | {"host": self.headers.get("x-forwarded-host") or self.headers.get("host", "localhost")}


@dataclass
class Answer:
    status: int = 500
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)


class Wsgi:
    def __init__(self, app: Any) -> None:
        self.app = app

    def __call__(self, call: Call) -> Answer:
        root, path, query = call.locate()
        environ: dict[str, object] = {
            **{"HTTP_" + name.upper().replace("-", "_"): value for name, value in call.public_headers.items()},
            "REQUEST_METHOD": call.method,
            "SCRIPT_NAME": root,
            "PATH_INFO": unquote(path, "latin-1"),
            "QUERY_STRING": query,
            "CONTENT_TYPE": call.headers.get("content-type", ""),
            "CONTENT_LENGTH": str(len(call.body)),
            "SERVER_NAME": "localhost",
            "SERVER_PORT": "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": call.scheme,
            "wsgi.input": io.BytesIO(call.body),
            "wsgi.input_terminated": True,
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": False,
            "wsgi.run_once": False,
        }
        answer = Answer()

        def start_response(status: str, headers: list[tuple[str, str]], _: object = None) -> Callable[[bytes], None]:
            answer.status, answer.headers = int(status.split()[0]), headers
            return answer.body.extend

        chunks = self.app(environ, start_response)
        try:
            answer.body.extend(b"".join(chunks))
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        return answer


class Asgi:
    """Runs the app on an event loop of its own, so that what it opens at start-up lasts from call to call."""

    def __init__(self, app: Any) -> None:
        self.app = app
        self.state: dict[str, object] = {}
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        started: Future[None] = Future()
        self.lifespan = self.submit(self.live(started))
        started.result()

    def submit(self, work: Coroutine[None, None, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def live(self, started: Future[None]) -> None:
        messages: asyncio.Queue[dict[str, str]] = asyncio.Queue()
        messages.put_nowait({"type": "lifespan.startup"})

        async def send(message: dict[str, str]) -> None:
            if message["type"] == "lifespan.startup.failed":
                started.set_exception(RuntimeError(message.get("message")))
            elif message["type"] == "lifespan.startup.complete":
                started.set_result(None)

        try:
            await self.app({"type": "lifespan", "asgi": {"version": "3.0"}, "state": self.state}, messages.get, send)
        finally:
            # An app that has no start-up raises an error or returns.
            if not started.done():
                started.set_result(None)

    def __call__(self, call: Call) -> Answer:
        answer: Answer = self.submit(self.answer(call)).result()
        return answer

    async def answer(self, call: Call) -> Answer:
        root, path, query = call.locate()
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": call.method,
            "scheme": call.scheme,
            "root_path": root,
            "path": unquote(root + path),
            "raw_path": (root + path).encode(),
            "query_string": query.encode(),
            "headers": [(name.encode(), value.encode("latin-1")) for name, value in call.public_headers.items()],
            "state": dict(self.state),
        }
        answer = Answer()
        messages: asyncio.Queue[dict[str, object]] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": call.body})

        async def send(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                answer.status = message["status"]
                answer.headers = [
                    (name.decode(), value.decode("latin-1")) for name, value in message.get("headers", [])
                ]
            else:
                answer.body.extend(message.get("body", b""))

        await self.app(scope, messages.get, send)
        return answer


def on_flask(app: Callable[[Call], Answer]) -> Callable[[], object]:
    request = importlib.import_module("flask").request

    def handle() -> object:
        headers = {name.lower(): value for name, value in request.headers.items()}
        answer = app(Call(request.method, request.full_path, headers, request.get_data()))
        return bytes(answer.body), answer.status, answer.headers

    return handle


def on_fastapi(app: Callable[[Call], Answer]) -> Callable[[Any], object]:
    response_type = importlib.import_module("fastapi").Response

    async def handle(request: Any) -> object:
        url = f"{request.url.path}?{request.url.query}"
        answer = await asyncio.to_thread(app, Call(request.method, url, dict(request.headers), await request.body()))
        response = response_type(bytes(answer.body), answer.status)
        response.raw_headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in answer.headers]
        return response

    return handle


def load() -> object:
    # The runtime has a module named `server`, and looks in the function's folder last.
    sys.path[:0] = [str(HERE), str(HERE / "src")]
    # Asked before the app's own imports can blur it.
    adapt = on_fastapi if "uvicorn" in sys.modules else on_flask
    target = getattr(importlib.import_module(SETTINGS["module"]), SETTINGS["member"])
    parameters = inspect.signature(target).parameters.values()
    required = sum(it.default is it.empty and it.kind <= it.POSITIONAL_OR_KEYWORD for it in parameters)
    return adapt(Asgi(target)) if required == 3 else adapt(Wsgi(target)) if required == 2 else target


handle = load()
