"""A running `reelcap serve`."""

import http.client
import json
import subprocess
import sys
from urllib.parse import urlencode, urlsplit


class Server:
    def __init__(self, work, *flags, port=0):
        line = [
            sys.executable,
            "-m",
            "tasks.commands",
            "serve",
            f"--work-dir={work}",
            f"--port={port}",
            *flags,
        ]
        self.process = subprocess.Popen(line, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        self.port, self.prefix = urlsplit(self.address).port, urlsplit(self.address).path

    def request(self, method, path, body=None, headers=None):
        """Return the status, the headers and the content. A path that starts with a slash has no token."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path if path.startswith("/") else self.prefix + path, body, headers or {})
        with connection.getresponse() as response:
            answer = response.status, response.headers, response.read()
        connection.close()
        return answer

    def api(self, method, path, body=None, /, **query):
        """Return the status and the JSON."""
        headers = {"Content-Type": "application/json"}
        status, _, content = self.request(
            method, f"api/{path}?{urlencode(query)}", body and json.dumps(body), headers
        )
        return status, json.loads(content or "null")

    def get(self, path, /, **query):
        status, answer = self.api("GET", path, **query)
        assert status == 200, answer
        return answer

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def close(self):
        if self.process.returncode is None:
            self.process.terminate()
            self.process.communicate()
