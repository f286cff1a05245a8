"""A mock of OpenAI's chat API on loopback, for the faults that a real server does not give on demand."""

import base64
import io
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image


@dataclass
class Request:
    headers: dict
    body: dict

    @property
    def images(self):
        parts = self.body["messages"][0]["content"]
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]

    @property
    def prompt(self):
        return self.body["messages"][0]["content"][-1]["text"]

    @property
    def shade(self):
        brightness = np.asarray(self.images[0]).mean()
        return "dark" if brightness < 80 else "dim" if brightness < 190 else "bright"


def answer(text, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice]}, {}


def fault(status, message="", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.listings.append(dict(self.headers))
        models = {"data": [{"id": name} for name in self.server.models]}
        self.reply(*((200, models, {}) if self.path == "/v1/models" else fault(404, "No such page")))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request({name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        is_chat = self.path == "/v1/chat/completions"
        self.reply(*(self.server.respond(request) if is_chat else fault(404, "No such page")))

    def reply(self, status, body, headers):
        content = json.dumps(body).encode()
        with suppress(ConnectionError):  # The client may have given up.
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def chat_server():
    """Set `respond` and `models` to change its answers. It keeps the `requests` that it gets."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.models, server.requests, server.listings = ["large"], [], []
        server.respond = lambda request: answer(f"a {request.shade} picture")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
