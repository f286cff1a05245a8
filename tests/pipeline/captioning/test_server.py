"""The server captioner's requests, and what it makes of each kind of answer and fault."""

import socket
import threading
from contextlib import closing
from email.utils import formatdate
from itertools import count
from time import time

import pytest
from PIL import Image

from benchmarks.footage import encode, pan
from models.captioners.server_spec import ServerSpec
from pipeline.captioning import chat
from pipeline.captioning.chat import ChatClient, ServerError, base_url, is_this_machine, retry_after
from pipeline.captioning.clips import MediaClip
from pipeline.captioning.server import MAX_FAILURES_IN_A_ROW, ServerCaptioner
from pipeline.decoding.views import Source
from pipeline.runtime.errors import PipelineError
from tests.chat_server import answer, chat_server, fault

pytestmark = pytest.mark.slow  # Each test starts a decoding process.


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(chat, "FIRST_WAIT", 0.01)
    monkeypatch.delenv("REELCAP_API_KEY", raising=False)
    with chat_server() as running:
        yield running


@pytest.fixture
def caption(server, tmp_path):
    for name, shade in {"dark": 20, "dim": 120, "bright": 240}.items():
        Image.new("L", (40, 20), shade).save(tmp_path / f"{name}.png")

    def run(*names, **settings):
        files = [name if "." in name else f"{name}.png" for name in names]
        with closing(ServerCaptioner(ServerSpec(**{"url": server.url, **settings}))) as captioner:
            return list(captioner.caption_clips([MediaClip(Source(str(tmp_path / file))) for file in files]))

    return run


def test_a_video_is_sent_as_frames_of_its_own_shape_and_an_image_as_one(server, caption, tmp_path):
    encode(tmp_path / "pan.mp4", pan(0, 25))
    caption("pan.mp4", "dim", frames=3, frame_size=80, concurrency=1)
    video, image = server.requests
    assert [frame.size for frame in video.images] == [(80, 45)] * 3 and "video clip" in video.prompt
    assert [frame.size for frame in image.images] == [(40, 20)] and "this picture" in image.prompt
    assert image.body["model"] == "large"


def test_requests_run_side_by_side_and_captions_keep_their_order(server, caption):
    together = threading.Barrier(3, timeout=60)
    server.respond = lambda request: (together.wait(), answer(request.shade))[1]
    assert caption("bright", "dark", "dim", concurrency=3) == ["bright", "dark", "dim"]


@pytest.mark.parametrize("key", ["", "our-key"])
def test_only_our_own_key_is_sent(server, caption, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "theirs")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Secret: theirs")
    monkeypatch.setenv("REELCAP_API_KEY", key)
    caption("dark")
    [request] = server.requests
    assert request.headers.get("authorization") == (f"Bearer {key}" if key else None)
    assert "theirs" not in str([request.headers, server.listings])


def test_a_server_that_repeats_a_wrong_key_does_not_put_it_into_the_message(server, caption, monkeypatch):
    monkeypatch.setenv("REELCAP_API_KEY", "sk-wrong")
    server.respond = lambda _: fault(401, "Incorrect API key provided: sk-wrong")
    with pytest.raises(ServerError, match="Set REELCAP_API_KEY") as raised:
        caption("dark")
    assert "sk-wrong" not in str(raised.value)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (answer("<think>It is dark.\n</think>\n\nA dark room."), "A dark room."),
        (answer("Let me look.</think>A dark room."), "A dark room."),
        (answer("A dark room.", reasoning_content="Let me look."), "A dark room."),
        (answer("<think>So.</think><answer>A dark\nroom.</answer>"), "A dark room."),
        (answer("Dr. Lee waves. She then wal", "length"), "Dr. Lee waves."),
        (answer("A woman waves and wal", "length"), "A woman waves and"),
    ],
)
def test_reasoning_and_an_unfinished_sentence_are_removed(server, caption, response, expected):
    server.respond = lambda _: response
    assert caption("dark") == [expected]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (answer(None, refusal="Not this one."), "refused: Not this one."),
        (answer("I'm sorry, but I can't help with that."), "refused"),
        (answer("", "content_filter"), "refused"),
        (answer("<think>Let me see, the", "length"), "raise server.max_tokens"),
        (fault(400, "Flagged by the content policy"), "content policy"),
        (fault(500, "Out of memory"), "Out of memory"),
        ((200, {"hello": "world"}, {}), "did not answer as a chat API does"),
    ],
)
def test_some_faults_fail_only_their_item(server, caption, response, cause):
    server.respond = lambda request: response if request.shade == "dim" else answer(request.shade)
    dark, error, bright = caption("dark", "dim", "bright")
    assert (dark, bright) == ("dark", "bright") and isinstance(error, PipelineError) and cause in str(error)


def test_a_timeout_fails_its_item_and_is_not_paid_for_again(server, caption):
    released = threading.Event()
    server.respond = lambda request: (request.shade == "dim" and released.wait(60), answer("a room"))[1]
    error, text = caption("dim", "dark", timeout=2)
    released.set()
    assert "raise server.timeout" in str(error) and text == "a room" and len(server.requests) == 2


@pytest.mark.parametrize(
    ("response", "step"),
    [
        (fault(401, "Invalid API Key"), "Set REELCAP_API_KEY"),
        (fault(404, 'model "large" not found, try pulling it first'), "--server-model"),
        (fault(400, "At most 1 image(s) may be provided in one prompt."), "server.frames=1"),
        (fault(500, "image input is not supported - hint: provide the mmproj"), "takes no images"),
        (fault(400, "the request exceeds the available context size"), "Lower server.frames"),
        (fault(429, "You exceeded your quota", code="insufficient_quota"), "no credit left"),
        (fault(429, "Slow down", {"Retry-After": "86400"}), "Run the same command later"),
        (fault(307, "Moved", {"Location": "/elsewhere"}), "Check the address"),
    ],
)
def test_a_fault_of_every_request_stops_at_the_first(server, caption, response, step):
    server.respond = lambda _: response
    with pytest.raises(ServerError, match=step):
        caption("dark", "dim", "bright", concurrency=1)
    assert len(server.requests) == 1


def test_a_server_that_fails_every_request_stops_the_run(server, caption):
    server.respond = lambda _: fault(400, "Something new")
    with pytest.raises(ServerError, match="in a row failed.*Something new"):
        caption(*["dark"] * 30, concurrency=1)
    assert len(server.requests) == MAX_FAILURES_IN_A_ROW


def test_a_rate_limit_is_waited_for(server, caption):
    times = []

    def respond(_):
        times.append(time())
        return answer("a room") if times[1:] else fault(429, "Rate limit for key", {"Retry-After": "0.5"})

    server.respond = respond
    assert caption("dark") == ["a room"] and times[1] - times[0] >= 0.5


def test_retry_after_is_a_number_or_a_date():
    assert retry_after("7") == 7 and retry_after("soon") is None and retry_after(formatdate(0)) == 0
    assert 500 < retry_after(formatdate(time() + 600)) <= 600


def test_a_passing_error_is_retried(server, caption):
    attempts = count()
    server.respond = lambda _: answer("a room") if next(attempts) else fault(502, "Bad gateway")
    assert caption("dark") == ["a room"]


def test_options_that_a_reasoning_model_refuses_are_replaced(server, caption):
    def respond(request):
        refused = [name for name in ("max_tokens", "temperature") if name in request.body]
        return fault(400, "No", param=refused[0], code="unsupported_parameter") if refused else answer("Yes")

    server.respond = respond
    assert caption("dark", max_tokens=99) == ["Yes"]
    assert server.requests[-1].body["max_completion_tokens"] == 99


def test_several_models_are_listed_to_choose_from(server, caption):
    server.models = ["small", "large"]
    with pytest.raises(ServerError, match="has 2 models: small, large. Name one with --server-model"):
        caption("dark")
    assert caption("dark", model="small") and server.requests[0].body["model"] == "small"


def test_an_address_where_nothing_listens_is_named(caption):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ServerError, match="cannot be reached.*Start the server"):
            caption("dark", url=f"http://127.0.0.1:{reserved.getsockname()[1]}")


def test_the_user_is_told_when_frames_will_leave_the_machine(server, monkeypatch):
    told = []
    monkeypatch.setattr(chat.log, "warning", lambda text, *values: told.append(text % values))
    ChatClient(ServerSpec(url=server.url)).close()
    assert told == []
    monkeypatch.setattr(chat, "is_this_machine", lambda _: False)
    ChatClient(ServerSpec(url=server.url)).close()
    assert told == [
        f"Frames of your files will be sent to 127.0.0.1:{server.server_port}, without encryption."
    ]


def test_addresses():
    assert all(map(is_this_machine, ["http://localhost:1", "http://127.0.0.2", "http://[::1]:1/v1"]))
    assert not any(map(is_this_machine, ["http://localhost.example", "http://192.0.2.1"]))
    for typed in ("", "/", "/v1", "/v1/", "/v1/chat/completions"):
        assert base_url(f"http://localhost:1{typed}") == "http://localhost:1/v1"
