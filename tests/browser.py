"""Headless Chromium, with no network."""

import json
import shlex
import shutil
import subprocess
from itertools import count

import pytest

from tests.processes import wait_for

OFFLINE = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]


def chromium(profile, *arguments):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    return [
        browser,
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        *OFFLINE,
        f"--user-data-dir={profile}",
        *arguments,
    ]


class Tab:
    """A page that was opened from disk as a user opens it, driven through the DevTools protocol."""

    def __init__(self, page, profile):
        line = shlex.join(
            chromium(profile, "--remote-debugging-pipe", "--autoplay-policy=no-user-gesture-required")
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(["sh", "-c", f"exec {line} 3<&0 4>&1 1>&2"], **pipes)
        self.calls, self.unread, self.session = count(), b"", {}
        target = self.call("Target.createTarget", url=page.as_uri())
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.wait_for("location.protocol == 'file:' && document.readyState == 'complete'")

    def call(self, method, **parameters):
        request = {"id": next(self.calls), "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                assert (received := self.process.stdout.read1()), "Chromium has ended"
                self.unread += received
            message, _, self.unread = self.unread.partition(b"\0")
            if (answer := json.loads(message)).get("id") == request["id"]:
                return answer.get("result", {})

    def value(self, script):
        return (
            self.call("Runtime.evaluate", expression=script, returnByValue=True)
            .get("result", {})
            .get("value")
        )

    def wait_for(self, script):
        return wait_for(lambda: self.value(script), 60)

    def close(self):
        self.process.terminate()
        self.process.communicate()
