"""Headless Chromium, with no network."""

import base64
import json
import shlex
import shutil
import subprocess
from itertools import count

import pytest

from tests.processes import wait_for

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
OFFLINE = ["--disable-background-networking", "--no-proxy-server", ONLY_LOOPBACK]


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
    """A page that was opened as a user opens it, driven through the DevTools protocol."""

    def __init__(self, address, profile):
        flags = ["--remote-debugging-pipe", "--autoplay-policy=no-user-gesture-required"]
        line = shlex.join(chromium(profile, *flags, "--window-size=1280,800"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(["sh", "-c", f"exec {line} 3<&0 4>&1 1>&2"], **pipes)
        self.calls, self.unread, self.session = count(), b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.open(address)

    def open(self, address):
        self.value("window.isOld = true")
        self.call("Page.navigate", url="about:blank")
        self.wait_for("!window.isOld")
        self.call("Page.navigate", url=address)
        self.wait_for("location.href != 'about:blank' && document.readyState == 'complete'")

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
        """In the script, `$` finds an element and `$$` a list of them."""
        options = {
            "returnByValue": True,
            "includeCommandLineAPI": True,
            "awaitPromise": True,
            "userGesture": True,
        }
        return self.call("Runtime.evaluate", expression=script, **options).get("result", {}).get("value")

    def texts(self, selector):
        return self.value(f"$$({json.dumps(selector)}).map(element => element.textContent)")

    def wait_for_text(self, selector, text):
        self.wait_for(f"$({json.dumps(selector)}).textContent.includes({json.dumps(text)})")

    def click(self, selector):
        assert self.wait_for(f"$({json.dumps(selector)}).click() ?? true")

    def type(self, selector, text):
        """Replace what a field holds."""
        self.value(f"$({json.dumps(selector)}).focus(); document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def press(self, *keys):
        for key in keys:
            text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
            code = {"Enter": 13, "Escape": 27, " ": 32}.get(key, 0)
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, key=key, text=text, windowsVirtualKeyCode=code)

    def look_through(self, width, height, scheme):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def wait_for(self, script):
        return wait_for(lambda: self.value(script), 60)

    def close(self):
        self.process.terminate()
        self.process.communicate()
