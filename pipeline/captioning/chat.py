"""A client of OpenAI's chat API, which tells the faults that fail one request from those that fail all."""

import logging
import os
import re
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import openai
from openai.types.chat.chat_completion import Choice

from models.captioners.server_spec import KEY_VARIABLE, ServerSpec
from pipeline.runtime.errors import PipelineError

SENT_HEADERS = ("host", "accept", "accept-encoding", "content-length", "content-type", "user-agent")
CONNECT_SECONDS = 10.0
RETRIES, RATE_LIMIT_RETRIES = 2, 10
FIRST_WAIT, MAX_BACKOFF, MAX_WAIT = 0.5, 60.0, 900.0  # All are seconds.
# The servers give these faults no code, so they are known by their messages.
ADVICE = {
    r"at most \d+ image|(one|single) image|multi(ple|-)\s?image|too many images": (
        "The model takes fewer images at a time. Set server.frames=1."
    ),
    r"mmproj|multimodal|image input|(support|accept)\w* (for )?(image|vision)|image\w* .{0,20}supported": (
        "The model takes no images. Name a vision model, or start the server with the model's vision part."
    ),
    r"context (length|size|window)|maximum model length": (
        "Lower server.frames, server.frame_size or server.max_tokens, or give the server a longer context."
    ),
    r"insufficient_quota|credit balance": "The account has no credit left. Add some, and run this again.",
    r"api.?key": f"Set {KEY_VARIABLE} to this server's key.",
    r"model.{0,80}(not.found|not exist)|(invalid|unknown|no such) model": (
        "Name one of its models with --server-model, or with server.model."
    ),
}

log = logging.getLogger("reelcap")


class ServerError(PipelineError):
    """No request to this server can succeed, so the run stops."""


class RequestFailed(PipelineError):
    """The server did not answer one request, and may answer others."""


def base_url(typed: str) -> str:
    """Return the API's root, whether the user typed that, the server's address or the chat endpoint."""
    url = typed.rstrip("/").removesuffix("/chat/completions")
    return url if urlsplit(url).path else f"{url}/v1"


def is_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"


def retry_after(header: str) -> float | None:
    """Return the seconds that a Retry-After header asks for, whether it has a number or a date."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


class ChatClient:
    """Several threads may share it. When the server limits the rate of one, all of them wait."""

    def __init__(self, spec: ServerSpec) -> None:
        self.spec, self.url = spec, base_url(spec.url)
        self.key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise ServerError(f"{KEY_VARIABLE} has characters that no key has. Copy the key again.")
        is_local = is_this_machine(self.url)
        if not is_local:
            manner = "" if self.url.startswith("https") else ", without encryption"
            log.warning("Frames of your files will be sent to %s%s.", urlsplit(self.url).netloc, manner)
        # A redirect, or a proxy on the way to this machine, would take the frames somewhere else.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=not is_local, event_hooks={"request": [self._set_headers]}
        )
        timeout = openai.Timeout(spec.timeout, connect=CONNECT_SECONDS)
        # The library's retries are off, since they would also repeat a request that timed out and was paid.
        self.client = openai.OpenAI(
            base_url=self.url, api_key="unused", timeout=timeout, max_retries=0, http_client=transport
        )
        self.options: dict[str, Any] = {"max_tokens": spec.max_tokens, "temperature": 0}
        self.paused_until, self.closed = 0.0, threading.Event()

    def _set_headers(self, request: Any) -> None:
        """Remove what the library takes from the OPENAI_ variables, which the user set for something else."""
        for name in [name for name in request.headers if name.lower() not in SENT_HEADERS]:
            del request.headers[name]
        if self.key:
            request.headers["Authorization"] = f"Bearer {self.key}"

    def close(self) -> None:
        self.closed.set()
        self.client.close()

    def model_name(self) -> str:
        """Check the address and the key, and return the name of the model to ask."""
        names = []
        try:
            names = [model.id for model in self.client.models.list(timeout=CONNECT_SECONDS).data]
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from None
        except openai.AuthenticationError as error:
            raise self._fault_of_every_request(error) or ServerError(self._describe(error)) from None
        except (openai.APIError, AttributeError, TypeError, ValueError):
            pass  # Not every server lists its models.
        if self.spec.model or len(names) == 1:
            return self.spec.model or names[0]
        listed = f"has {len(names)} models: {', '.join(names[:20])}" if names else "lists no model"
        raise ServerError(f"{self.url} {listed}. Name one with --server-model, or with server.model.")

    def ask(self, model: str, content: list[Any]) -> Choice:
        """Return the answer to one message, after any retries."""
        attempt = 0
        while not self.closed.wait(max(0.0, self.paused_until - time.monotonic())):
            if self.paused_until > time.monotonic():
                continue  # Another thread has made the pause longer.
            options, backoff = self.options, min(FIRST_WAIT * 2**attempt, MAX_BACKOFF)
            try:
                messages: Any = [{"role": "user", "content": content}]
                return self.client.chat.completions.create(model=model, messages=messages, **options).choices[
                    0
                ]
            except openai.APIStatusError as error:
                if self._drop_refused_option(error, options):
                    continue
                self._pause_or_raise(error, attempt, backoff)
            except openai.APIConnectionError as error:
                if type(error.__cause__).__name__ in ("ReadTimeout", "WriteTimeout"):
                    raise RequestFailed(
                        f"the server gave no answer in {self.spec.timeout:g} s; raise server.timeout, or "
                        "lower server.concurrency"
                    ) from None
                if attempt >= RETRIES:
                    raise self._unreachable(error) from None
                self.closed.wait(backoff)
            except (openai.APIError, AttributeError, LookupError, TypeError, ValueError):
                raise RequestFailed(
                    f"{self.url} did not answer as a chat API does; check the address"
                ) from None
            attempt += 1
        raise ServerError("The run was stopped.")

    def _drop_refused_option(self, error: openai.APIStatusError, sent: dict[str, Any]) -> bool:
        """OpenAI's reasoning models take no temperature, and have another name for max_tokens."""
        if error.param not in sent or error.code not in ("unsupported_parameter", "unsupported_value"):
            return False
        renamed = {"max_completion_tokens": self.spec.max_tokens} if error.param == "max_tokens" else {}
        self.options = {name: value for name, value in sent.items() if name != error.param} | renamed
        return True

    def _pause_or_raise(self, error: openai.APIStatusError, attempt: int, backoff: float) -> None:
        if fault := self._fault_of_every_request(error):
            raise fault from None
        asked = retry_after(error.response.headers.get("retry-after", ""))
        wait = backoff if asked is None else asked
        if error.status_code in (429, 503):
            if attempt >= RATE_LIMIT_RETRIES or wait > MAX_WAIT:
                raise ServerError(
                    f"{self._describe(error)} Run the same command later, or lower server.concurrency."
                ) from None
            if wait >= CONNECT_SECONDS:
                log.warning("The server is busy, so the requests wait for %.0f s.", wait)
            self.paused_until = max(self.paused_until, time.monotonic() + wait)
        elif error.status_code >= 500 and attempt < RETRIES:
            self.closed.wait(min(wait, MAX_BACKOFF))
        else:
            raise RequestFailed(self._describe(error)) from None

    def _fault_of_every_request(self, error: openai.APIStatusError) -> ServerError | None:
        status, said = error.status_code, str(error.body)
        if status == 401 or (status == 403 and not re.search("moderat|flagged|polic", said, re.IGNORECASE)):
            return ServerError(f"{self._describe(error)} Set {KEY_VARIABLE} to this server's key.")
        for pattern, advice in ADVICE.items():
            # A message about a rate limit may mention keys and models too.
            if re.search(pattern, said, re.IGNORECASE) and (status != 429 or "quota" in pattern):
                return ServerError(f"{self._describe(error)} {advice}")
        if status < 400 or status in (402, 404, 405):
            return ServerError(
                f"{self._describe(error)} Check the address, which mostly ends in /v1, and the model's name."
            )
        return None

    def _describe(self, error: openai.APIStatusError) -> str:
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        text = " ".join(str(said or error.response.reason_phrase).split())
        text = text.replace(self.key, "[the key]") if self.key else text  # Some servers repeat a wrong key.
        return f"{self.url} answered {error.status_code}: {text[:300].rstrip('.')}."

    def _unreachable(self, error: openai.APIConnectionError) -> ServerError:
        return ServerError(
            f"{self.url} cannot be reached ({error.__cause__ or error}). "
            "Start the server, or correct the address."
        )
