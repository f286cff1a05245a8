"""The JSON interface of a real server, and what it refuses."""

import socket
from contextlib import closing
from threading import Event

import pyarrow.parquet as pq
import pytest

from pipeline.retrieval.browsing import find_shot
from pipeline.retrieval.opened import OpenedIndex
from pipeline.runtime.errors import PipelineError
from pipeline.web import previews
from pipeline.web.app import listen
from tests.pipeline.retrieval.made_up import MadeUp, file
from tests.serving import Server

pytestmark = pytest.mark.slow


def shot_with(server, words):
    return server.get("search", q=f'"{words}"', **{"in": "caption"})["shots"][0]


@pytest.mark.parametrize("path", ["/", "/api/status", "/static/app.js", "/wrong/api/status", "/%ff/"])
def test_nothing_is_served_without_the_token(server, path):
    status, _, content = server.request("GET", path)
    assert status == 403 and b"whole address" in content


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "footage.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # as through a tunnel
        ({"Content-Length": "30000001"}, 413),
    ],
)
def test_only_its_own_host_and_origin_and_small_uploads_are_let_in(server, headers, expected):
    assert server.request("POST", "api/examples", None, headers)[0] == expected


@pytest.mark.parametrize(
    "path",
    ["static/../app.py", "static/%2e%2e/app.py", "api/shots/..%2Findex.json/original", "api/shots/*/preview"],
)
def test_no_path_of_a_request_reaches_a_file(server, path):
    assert server.request("GET", path)[0] == 404


@pytest.mark.parametrize(
    ("path", "query", "message"),
    [
        ("search", {"q": "a", "after": "May"}, "'May' is not a date"),
        ("search", {"q": "a", "in": "speach"}, "speech"),
        ("search", {"example": "../index.json"}, "example: "),
        ("search", {"example": "ab"}, "Choose it again"),
        ("browse", {"offset": "-1"}, "offset: "),
        ("selection", {"name": "none"}, "There is no selection 'none'"),
    ],
)
def test_bad_input_gets_a_message(server, path, query, message):
    status, answer = server.api("GET", path, **query)
    assert 400 <= status < 500 and message in answer["detail"]


def test_a_trim_survives_adding_the_shot_again_and_a_name_is_any_text(server):
    name, path = "../a/b?&=\u00e9", f"selection/shots/{shot_with(server, 'a street')['id']}"
    server.api("PUT", path, {"times": [1.2, 1.6]}, name=name)
    server.api("PUT", path, name=name)
    assert "must be before" in server.api("PUT", path, {"times": [1.6, 1.2]}, name=name)[1]["detail"]
    assert [(shot["in"], shot["out"]) for shot in server.get("selection", name=name)["shots"]] == [(1.2, 1.6)]


def test_the_cache_of_previews_drops_what_was_watched_longest_ago(server, home, tmp_path, monkeypatch):
    database = OpenedIndex(home / "work").database
    first, second, third = (
        find_shot(database, shot_with(server, words)["id"]) for words in ("a street", "at night", "caf\u00e9")
    )
    with closing(previews.Previews(tmp_path)) as cache:
        sizes = [len(b"".join(cache.stream(shot, Event()))) for shot in (first, second)]
        monkeypatch.setattr(previews, "MAX_BYTES", 1.25 * sum(sizes))
        assert cache.cached(first).stat().st_size == sizes[0]
        assert b"".join(cache.stream(third, Event()))
        assert [bool(cache.cached(shot)) for shot in (first, second, third)] == [True, False, True]


def test_a_stopped_server_leaves_its_corrections_in_the_table(tmp_path):
    made_up = MadeUp(tmp_path).index("footage", {"a.mp4": file("a", (0, 1, "a cat"))})
    with closing(Server(made_up.work)) as server:
        server.api("PUT", f"shots/{made_up.column('id')[0]}/caption", {"text": "a dog"})
    assert pq.read_table(made_up.work / "index.parquet")["caption"].to_pylist() == ["a dog"]


def test_it_listens_on_loopback_and_names_a_port_that_is_taken():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        listen([port := taken.getsockname()[1], 0]) as other,
    ):
        assert other.getsockname()[0] == "127.0.0.1"
        with pytest.raises(PipelineError, match=f"Port {port} is taken"):
            listen([port])
