"""A model behind a server, through the commands."""

import json
import shutil
import socket
import threading
import time

import pytest

from data.readers import read_corpus
from tasks import CaptionFiles, RunAll
from tests.chat_server import answer, chat_server, fault
from tests.commands import BIN, Command, start_luigi
from tests.tasks.folders import read
from tests.tasks.pictures import SHADES
from tests.tiny_vlm import write_processor

EXPECTED = [f"a {shade} picture" for shade in SHADES] * 5


@pytest.fixture
def server():
    with chat_server() as running:
        yield running


@pytest.fixture
def flags(pictures, server):
    (pictures.dataset / "captions.csv").unlink()
    return ["--dataset", pictures.dataset, "--work-dir", pictures.work, "--server", server.url]


def captions_in(pictures):
    latest = max(pictures.work.glob("captions/*/captions.jsonl"), key=lambda path: path.stat().st_mtime_ns)
    return [json.loads(line)["caption"] for line in latest.read_text().splitlines()]


def test_a_dry_run_counts_the_requests_and_the_key_is_never_stored(pictures, server, luigi, flags):
    assert "15 requests to the server" in luigi("CaptionFiles", *flags, "--dry-run").stdout
    assert server.requests == server.listings == []
    done = luigi("CaptionFiles", *flags, env={"REELCAP_API_KEY": "sk-secret"})
    assert captions_in(pictures) == EXPECTED
    assert server.requests[0].headers["authorization"] == "Bearer sk-secret"
    stored = b"".join(path.read_bytes() for path in pictures.work.rglob("*") if path.is_file())
    assert b"sk-secret" not in stored + done.stderr.encode()


def test_captions_are_cached_by_model_prompt_and_frames(pictures, server):
    def requests_for(settings="", **flags):
        server.requests.clear()
        pictures.run(CaptionFiles, settings, server=server.url, **flags)
        return len(server.requests)

    assert requests_for() == 15
    assert requests_for("frames=99,prompt=For the others") == 0
    assert requests_for("server.concurrency=1,server.timeout=9", server_model="large") == 0
    assert requests_for("server.prompt=What is it?") == requests_for("server.frames=2") == 15
    server.models = ["larger"]  # The user has started the server with another model.
    assert requests_for() == 15


def test_a_kill_never_pays_twice(pictures, server, luigi, flags, tmp_path):
    is_stuck, released, respond = threading.Event(), threading.Event(), server.respond

    def hang_at_the_seventh(request):
        if len(server.requests) == 7:
            is_stuck.set()
            released.wait(120)
        return respond(request)

    server.respond = hang_at_the_seventh
    flags += ["--set", "server.concurrency=1"]
    with start_luigi("CaptionFiles", *flags, cwd=tmp_path) as command:
        assert is_stuck.wait(120), command.log
        while "9 requests" not in luigi("CaptionFiles", *flags, "--dry-run").stdout:
            assert not released.is_set() and command.is_running()
    released.set()
    luigi("CaptionFiles", *flags)
    assert captions_in(pictures) == EXPECTED and len(server.requests) == 16


def test_a_refused_item_is_listed_and_asked_again_on_request(pictures, server, luigi, flags):
    respond, flags = server.respond, [*flags, "--set", "max_failures=0.5"]
    server.respond = lambda request: (
        answer(None, refusal="No.") if request.shade == "dim" else respond(request)
    )
    luigi("CaptionFiles", *flags)
    assert pictures.only("captions/*/left-out.tsv").read_text().count("the model refused: No.") == 5
    server.respond = respond
    luigi("CaptionFiles", *flags, "--retry-failed")
    assert captions_in(pictures) == EXPECTED and len(server.requests) == 20


def test_a_wrong_key_stops_the_run_and_fails_no_item(pictures, server, luigi, flags):
    respond, server.respond = server.respond, lambda _: fault(401, "Invalid API Key")
    done = luigi("CaptionFiles", *flags, check=False)
    assert done.returncode and "Set REELCAP_API_KEY" in done.stderr and len(server.requests) <= 4
    server.respond = respond
    luigi("CaptionFiles", *flags)
    assert captions_in(pictures) == EXPECTED


def test_a_key_in_the_address_is_refused_and_not_repeated(pictures, server, reelcap):
    address = server.url.replace("//", "//me:sk-secret@")
    done = reelcap("caption", pictures.dataset / "p00.bmp", "--server", address, check=False)
    assert "put any key in REELCAP_API_KEY" in done.stderr and "sk-secret" not in done.stderr


def test_run_all_scores_it_beside_a_trained_captioner(pictures, server):
    pictures.run(RunAll, f"server.url={server.url}", captioners="server,marn")
    rows = read(pictures.work / "results.json")["captioners"]
    assert list(rows) == ["server", "marn"] and rows["server"]["ROUGE-L"] == 100
    assert len(server.requests) == 3 and "model = large" in (pictures.work / "report.html").read_text()
    assert [path.name for path in (pictures.work / "models").iterdir()] == ["marn"]


@pytest.fixture
def real_server(tiny_vlm, tmp_path):
    """The address of `transformers serve`, which has a generated model, and that model's name."""
    model = write_processor(shutil.copytree(tiny_vlm, tmp_path / "model"))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    line = ["serve", "--host", "127.0.0.1", "--port", port, "--device", "cpu"]
    with Command(BIN / "transformers", *line, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"}) as command:
        while "Uvicorn running" not in command.log:
            assert command.is_running(), command.log
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}", model


def test_a_real_server_reads_the_frames(pictures, reelcap, real_server):
    address, model = real_server
    files = [pictures.dataset / "p00.bmp", pictures.dataset / "p02.bmp", pictures.dataset / "copy.bmp"]
    shutil.copy(files[0], files[2])
    flags = [
        "--server",
        address,
        "--server-model",
        model,
        "--set",
        "server.max_tokens=12,server.concurrency=1",
    ]
    lines = reelcap("caption", *files, *flags, "--json").stdout.splitlines()
    dark, bright, dark_again = (json.loads(line)["caption"] for line in lines)
    assert dark == dark_again != bright


def test_its_captions_are_a_data_set_to_train_on(pictures, reelcap, server, flags):
    done = reelcap("caption", "pictures", "--server", server.url, "--json", cwd=pictures.dataset.parent)
    (taught := pictures.dataset.parent / "taught.jsonl").write_text(done.stdout)
    corpus = read_corpus(taught)
    assert [item.captions for item in corpus.items] == [(caption,) for caption in EXPECTED]
    assert all(corpus.media_path(item).is_file() for item in corpus.items)
