"""Answers as Fission's Python runtime does, on the socket that its argument names."""

import builtins
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from importlib.machinery import SourceFileLoader
from pathlib import Path
from socketserver import UnixStreamServer
from types import ModuleType
from typing import Any, override
from urllib.parse import parse_qsl, unquote

from flask import request

MOUNTS = ("/userfunc/", "/secrets/", "/configs/")

function: Callable[[], object] | None = None
open_unmapped = builtins.open


def in_pod(path: str) -> str:
    """Gives the place in the pod's directory of a path that a container would have."""
    return os.environ["POD_ROOT"] + path if path.startswith(MOUNTS) else path


def open_in_pod(file: Any, *args: Any, **options: Any) -> Any:
    return open_unmapped(in_pod(file) if isinstance(file, str) else file, *args, **options)


def load(path: str, entrypoint: str) -> None:
    """Loads a handler, in place of any that was loaded before."""
    global function
    module_name, _, name = entrypoint.rpartition(".")
    path = in_pod(path)
    if Path(path).is_dir():
        sys.path.append(path)
        module = importlib.import_module(module_name or "main")
    else:
        module = ModuleType("mod")
        module.__file__ = path
        SourceFileLoader("mod", path).exec_module(module)
    function = getattr(module, name or "main")


def dispatch() -> object:
    match request.method, request.path:
        case "POST", "/specialize":
            load("/userfunc/user", "main")
        case "POST", "/v2/specialize":
            if request.headers.get_content_type() != "application/json":
                return "Unsupported Media Type", 415
            order = json.loads(request.data)
            load(order["filepath"], order["functionName"])
        case "GET", "/healthz":
            pass
        case _, path if "\n" in path:
            return "Not Found", 404
        case _:
            return function() if function else ("Internal Server Error", 500)
    return ""


def respond() -> tuple[int, list[tuple[str, str]], bytes]:
    """Makes a status, headers and a body of what a handler returns, by Flask's rules."""
    result = dispatch()
    body, *rest = result if isinstance(result, tuple) else (result,)
    headers = {"Content-Type": "text/html; charset=utf-8"}
    if isinstance(body, dict | list):
        headers["Content-Type"] = "application/json"
        body = json.dumps(body, separators=(",", ":"), sort_keys=True) + "\n"
    if not isinstance(body, str | bytes):
        raise TypeError(f"a handler cannot return {body!r}")
    status = next((it for it in rest if isinstance(it, int)), 200)
    headers |= next((it for it in rest if isinstance(it, dict)), {})
    listed = next((it for it in rest if isinstance(it, list)), None) or list(headers.items())
    return status, listed, body.encode() if isinstance(body, str) else body


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> None:
        path, _, query = self.path.partition("?")
        request.method = self.command
        # Flask takes any number of leading slashes for one.
        request.path = "/" + unquote(path).lstrip("/")
        request.full_path = f"{request.path}?{query}"
        request.args = dict(parse_qsl(query))
        request.headers = self.headers
        request.data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, headers, body = (405, [], b"Method Not Allowed") if self.command == "PATCH" else respond()
        except Exception:  # noqa: BLE001 - The traceback goes to the log alone, and the caller gets a bare 500.
            # The real runtime has two log handlers, each with its own format.
            for heading in ("[now] ERROR in server:", "now - ERROR -"):
                print(f"{heading} Exception on {request.path} [{request.method}]\n{traceback.format_exc()}", end="")
            status, headers, body = 500, [], b"Internal Server Error"
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", str(len(body)))]:
            self.send_header(name, value)
        self.end_headers()
        # A caller that expects no body has hung up by now.
        if body and self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    @override
    def log_message(self, format: str, *args: object) -> None:
        """The real runtime logs no requests."""


class Server(UnixStreamServer):
    request_queue_size = 128


builtins.open = open_in_pod
print("Starting the Python runtime")
Server(sys.argv[1], Handler).serve_forever()
