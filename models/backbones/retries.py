"""Retries requests to a busy server, waiting for as long as it asks."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.error import HTTPError

log = logging.getLogger("reelcap")
T = TypeVar("T")

BUSY = (429, 503)
RETRIES = 5
MAX_WAIT_SECONDS = 360  # The hub's rate limits reset every five minutes.


def with_retries(request: Callable[[], T]) -> T:
    """Return the request's result, or raise its last error once the retries or the time are used up."""
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    for retry in range(RETRIES):
        try:
            return request()
        except Exception as error:
            if (status := http_status(error)) not in BUSY:
                raise
            seconds = max(_seconds_asked_for(error), 2**retry)
            if time.monotonic() + seconds > deadline:
                raise
        log.warning("The weights' server is busy (HTTP %s). Trying again in %.0f s.", status, seconds)
        time.sleep(seconds)
    return request()


def http_status(error: BaseException) -> int | None:
    response = _response(error)
    return response.code if isinstance(response, HTTPError) else getattr(response, "status_code", None)


def _response(error: BaseException | None) -> Any:
    """Return the HTTP response: urllib's error itself, or the one in a hub error or its cause."""
    if error is None or isinstance(error, HTTPError):
        return error
    return error.response if hasattr(error, "response") else _response(error.__cause__)


def _seconds_asked_for(error: BaseException) -> float:
    headers = _response(error).headers
    retry_after = headers.get("Retry-After", "").strip()
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    # The hub's own header has the requests that remain, and the seconds until more are allowed.
    used_up = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    return float(used_up[1]) if used_up else 0
