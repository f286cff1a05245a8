"""Every source of weights, and every way in which one can be wrong."""

import errno
import json
import resource
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import formatdate
from fractions import Fraction
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save

from models.backbones import hub, retries, sources
from models.backbones.card import CARD_FILE, WEIGHTS_FILE, BackboneCard
from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.errors import ModelError

TINY = "timm/test_resnet.r160_in1k"
COMMIT, NEXT_COMMIT = "a" * 40, "b" * 40


@pytest.fixture(scope="module")
def tensors():
    return timm.create_model("test_resnet").state_dict()


class Files(BaseHTTPRequestHandler):
    """Serves `server.files` as the commit `server.commit`, with the headers that the hub's client looks for.

    `server.refusals` has, for each method, the statuses and headers that it answers with first.
    """

    def do_HEAD(self):
        self.server.asked.append(self.path)
        if refusals := self.server.refusals[self.command]:
            status, headers = refusals.pop(0)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()
            return b""
        content = self.server.files.get(self.path.partition("?")[0].replace(self.server.commit, "main"))
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("ETag", sha256(content or b"").hexdigest())
        self.send_header("X-Repo-Commit", self.server.commit)
        if content is None and not self.server.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound" if "/owner/" in self.path else "RepoNotFound")
        self.end_headers()
        return content or b""

    def do_GET(self):
        content = self.do_HEAD()
        with suppress(ConnectionError):  # a client that fails hangs up
            self.wfile.write(content[:100] if "broken" in self.path else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(url):
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return use


@pytest.fixture
def server(use_hub):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        server.commit, server.asked, server.refusals = COMMIT, [], {"HEAD": [], "GET": []}
        server.is_mirror = False
        use_hub(server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def tiny_hub(server, tensors):
    server.files["/owner/tiny/resolve/main/model.safetensors"] = save(tensors)
    server.files["/owner/tiny/resolve/main/config.json"] = b"{}"
    return server


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait, none of which takes place."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def dead_end():
    """A port of our own that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held, f"http://127.0.0.1:{held.getsockname()[1]}"


def refusal(weights, folder, name=TINY):
    with pytest.raises(ModelError) as caught:
        fetch_backbone(name, str(weights), folder)
    assert f"--set weights.{name}=PATH_OR_URL" in str(caught.value)
    assert "\n" not in str(caught.value)
    assert not list(folder.iterdir())
    return str(caught.value)


def test_the_same_weights_give_the_same_bytes_from_every_source(tensors, server, tmp_path, folder):
    (tmp_path / "plain.safetensors").write_bytes(save(tensors))
    wrapped = {f"module.{key}": tensor.double() for key, tensor in reversed(tensors.items())}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "wrapped.pth")
    server.files["/file"] = server.files["/owner/tiny/resolve/main/model.safetensors"] = save(tensors)
    given = [
        tmp_path / "plain.safetensors",
        tmp_path / "wrapped.pth",
        f"{server.url}/file?token=x",
        "owner/tiny",
    ]
    cards = [fetch_backbone(TINY, str(source), folder) for source in given]
    assert {card.weights_sha256 for card in cards} == {
        sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest()
    }
    assert [card.weights for card in cards] == [
        "plain.safetensors",
        "wrapped.pth",
        f"{server.url}/file",
        "owner/tiny",
    ]
    assert {file.name for file in folder.iterdir()} == {CARD_FILE, WEIGHTS_FILE}


def test_preprocessing_follows_the_hub_repository(tensors, server, tmp_path, folder):
    torch.save(tensors, tmp_path / "old.bin")
    settings = {"input_size": [3, 96, 96], "crop_pct": 0.75, "mean": [0, 0.5, 1], "interpolation": "bilinear"}
    server.files["/owner/tiny/resolve/main/pytorch_model.bin"] = (tmp_path / "old.bin").read_bytes()
    server.files["/owner/tiny/resolve/main/config.json"] = json.dumps({"pretrained_cfg": settings}).encode()
    found = fetch_backbone(TINY, "owner/tiny", folder).preprocessing
    assert (found.resize, found.crop, found.interpolation) == (128, (96, 96), "bilinear")
    assert found.mean == (0, 127.5, 255)


def test_a_timm_name_without_a_tag_gets_timms_default_weights(tensors, server, folder):
    server.files[f"/{TINY}/resolve/main/model.safetensors"] = save(tensors)
    server.files[f"/{TINY}/resolve/main/config.json"] = b"{}"
    assert fetch_backbone("timm/test_resnet", "", folder).weights == TINY


def test_the_hubs_cache_serves_when_the_hub_is_gone(tensors, server, use_hub, dead_end, folder):
    server.files["/owner/tiny/resolve/main/model.safetensors"] = save(tensors)
    online = fetch_backbone(TINY, "owner/tiny", folder)
    use_hub(dead_end[1])
    assert fetch_backbone(TINY, "owner/tiny", folder) == online


def test_the_revision_is_recorded_and_passed_on(tiny_hub, tmp_path, folder):
    assert fetch_backbone(TINY, "owner/tiny", tmp_path).revision == COMMIT
    assert BackboneCard.load(tmp_path).revision == COMMIT
    assert fetch_backbone(TINY, str(tmp_path), folder).revision == COMMIT
    tiny_hub.commit = NEXT_COMMIT
    assert fetch_backbone(TINY, "owner/tiny", folder).revision == NEXT_COMMIT


def test_the_config_is_from_the_commit_of_the_weights(tiny_hub, folder):
    fetch_backbone(TINY, "owner/tiny", folder)
    after_weights = tiny_hub.asked[tiny_hub.asked.index("/owner/tiny/resolve/main/model.safetensors") :]
    assert {path for path in after_weights if "config" in path} == {
        f"/owner/tiny/resolve/{COMMIT}/config.json"
    }


def test_a_card_without_a_revision_loads(folder):
    card = fetch_backbone(TINY, "random", folder)
    saved = json.loads((folder / CARD_FILE).read_text())
    del saved["revision"]
    (folder / CARD_FILE).write_text(json.dumps(saved))
    assert load_backbone(folder).card == card


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [
        (503, {}, [1, 2, 4]),
        (503, {"Retry-After": "soon"}, [1, 2, 4]),
        (429, {"Retry-After": "30"}, [30, 30, 30]),
        (429, {"RateLimit": '"resolvers";r=0;t=55'}, [55, 55, 55]),
    ],
)
def test_a_busy_hub_is_asked_again_when_it_says(status, headers, expected, tiny_hub, waits, folder, caplog):
    tiny_hub.refusals["HEAD"] = [(status, headers)] * 3
    assert fetch_backbone(TINY, "owner/tiny", folder).revision == COMMIT
    assert waits == expected
    assert f"busy (HTTP {status})" in caplog.text


def test_retry_after_may_be_a_date(tiny_hub, waits, folder, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    tiny_hub.refusals["HEAD"] = [(503, {"Retry-After": formatdate(1_800_000_090, usegmt=True)})]
    fetch_backbone(TINY, "owner/tiny", folder)
    assert waits == [90]


@pytest.mark.parametrize("source", ["owner/tiny", "{url}/owner/tiny/resolve/main/model.safetensors"])
def test_a_download_is_retried_too(source, tiny_hub, waits, folder):
    tiny_hub.refusals["GET"] = [(503, {"Retry-After": "7"})]
    fetch_backbone(TINY, source.format(url=tiny_hub.url), folder)
    assert waits == [7]


@pytest.mark.parametrize(("headers", "expected"), [({}, [1, 2, 4, 8, 16]), ({"Retry-After": "86400"}, [])])
def test_a_hub_that_stays_busy_is_given_up(headers, expected, tiny_hub, waits, folder):
    tiny_hub.refusals["HEAD"] = [(429, headers)] * 100
    assert "hub is busy (HTTP 429)" in refusal("owner/tiny", folder)
    assert waits == expected


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_language_model_is_announced_once_and_needs_no_index(is_mirror, tiny_hub, caplog):
    tiny_hub.is_mirror = is_mirror
    tiny_hub.files |= {f"/owner/tiny/resolve/main/{name}": b"{}" for name in hub.TOKENIZER_FILES}
    for _ in range(2):
        assert (hub.download_repository("owner/tiny") / "model.safetensors").is_file()
    assert caplog.text.count("Downloading its") == 1
    with pytest.raises(ModelError, match="that hub repository lacks one of config.json"):
        hub.download_repository("owner/other")


def test_the_hubs_cache_serves_when_the_hub_stays_busy(tiny_hub, waits, folder):
    online = fetch_backbone(TINY, "owner/tiny", folder)
    tiny_hub.refusals["HEAD"] = [(503, {})] * 100
    assert fetch_backbone(TINY, "owner/tiny", folder) == online
    assert len(waits) == retries.RETRIES


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("headers", [{"X-Error-Code": "GatedRepo"}, {}])
def test_a_gated_model_says_how_to_get_access(status, headers, tiny_hub, waits, folder):
    tiny_hub.refusals["HEAD"] = [(status, headers)] * 100
    message = refusal("owner/tiny", folder)
    assert ("the model is gated" in message) == bool(headers)
    assert "terms at https://huggingface.co/owner/tiny, then log in with `hf auth login`" in message
    assert not waits


@contextmanager
def files_limited_to(size):
    """Writing past it fails as on a full disk, but with EFBIG."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_weights_that_cannot_be_written_get_a_plain_message(folder):
    with pytest.raises(ModelError, match="File too large.*disk has space"), files_limited_to(100_000):
        fetch_backbone(TINY, "random", folder)
    assert not (folder / CARD_FILE).exists()


def test_a_full_disk_under_a_download_is_named(tiny_hub, folder, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(hub, "hf_hub_download", fail)
    assert f"{constants.HF_HUB_CACHE}, cannot be written (No space left" in refusal("owner/tiny", folder)
    with monkeypatch.context() as patched:
        patched.setattr(Path, "open", fail)
        message = refusal(f"{tiny_hub.url}/owner/tiny/resolve/main/model.safetensors", folder)
    assert "is full. Free space, or set TMPDIR" in message


def test_an_unreachable_hub_is_refused_promptly_and_quietly(use_hub, dead_end, folder, capfd):
    use_hub(dead_end[1])
    start = time.monotonic()
    assert "hub cannot be reached" in refusal("", folder)
    assert time.monotonic() - start < 10
    assert capfd.readouterr() == ("", "")


def test_failed_downloads_say_why(tensors, server, dead_end, folder, monkeypatch):
    server.files["/broken.pth"] = save(tensors)
    assert "404" in refusal(f"{server.url}/absent.pth", folder)
    assert "broke off after 100 of" in refusal(f"{server.url}/broken.pth", folder)
    assert "nor an open hub repository" in refusal("nobody/tiny", folder)
    assert "has no model.safetensors" in refusal("owner/empty", folder)
    assert "download failed" in refusal("http://[unclosed/weights.pth", folder)
    held, url = dead_end
    assert "download failed" in refusal(f"{url}/weights.pth", folder)
    held.listen()
    monkeypatch.setattr(sources, "TIMEOUT_SECONDS", 0.1)
    assert "timed out" in refusal(f"{url}/weights.pth", folder)


def test_weights_with_no_default_source_say_where_they_are(folder):
    assert "resnext-101-kinetics.pth" in refusal("", folder, name="resnext101-3d")


def test_a_missing_file_is_not_taken_for_a_hub_name(server, folder):
    assert "No such file" in refusal("weights/tiny.pth", folder)


def test_a_wrong_file_names_the_keys_that_differ(tensors, tmp_path, folder):
    wrong = {**tensors, "extra.weight": torch.ones(1), "bn1.bias": torch.ones(5)}
    del wrong["layer1.0.conv1.weight"]
    torch.save(wrong, tmp_path / "wrong.pth")
    message = refusal(tmp_path / "wrong.pth", folder)
    assert "1 missing (layer1.0.conv1.weight)" in message
    assert "1 unexpected (extra.weight)" in message
    assert "1 of another shape (bn1.bias is (5,) for" in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><title>Virus scan warning</title>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04 and no more", "cut short"),
        (save({"weight": torch.ones(100)})[:-10], "cut short"),
    ],
    ids=["empty", "page", "pointer", "zip", "safetensors"],
)
def test_files_that_are_no_checkpoints_are_named_for_what_they_are(content, cause, tmp_path, folder):
    (tmp_path / "file.pth").write_bytes(content)
    assert cause in refusal(tmp_path / "file.pth", folder)


def test_a_dilated_detr_is_refused_though_its_keys_would_fit(tensors, tmp_path, folder):
    (tmp_path / "model.safetensors").write_bytes(save(tensors))
    (tmp_path / "config.json").write_text('{"dilation": true}')
    assert "DETR-DC5" in refusal(tmp_path, folder, name="detr")


def test_pickled_objects_are_not_loaded(tensors, tmp_path, folder):
    torch.save({"state_dict": tensors, "rate": Fraction(1, 3)}, tmp_path / "objects.pth")
    assert "fractions.Fraction" in refusal(tmp_path / "objects.pth", folder)


def test_random_weights_are_seeded_and_leave_the_callers_generator_alone(folder):
    first = fetch_backbone(TINY, "random", folder)
    torch.manual_seed(5)
    state = torch.get_rng_state()
    assert fetch_backbone(TINY, "random", folder) == first
    load_backbone(folder)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("inside", ["", WEIGHTS_FILE])
def test_a_fetched_folder_is_a_source_that_keeps_its_card(inside, tmp_path, folder):
    card = fetch_backbone(TINY, "random", tmp_path)
    edited = replace(card, preprocessing=replace(card.preprocessing, bgr=True))
    edited.save(tmp_path)
    assert fetch_backbone(TINY, str(tmp_path / inside), folder) == edited


def test_a_folder_with_another_networks_weights_is_refused(folder):
    replace(fetch_backbone(TINY, "random", folder), name="resnet18").save(folder)
    with pytest.raises(ModelError, match="do not fit"):
        load_backbone(folder)


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), lambda whole: whole[:-10]],
    ids=["one bit", "cut"],
)
def test_changed_weights_are_refused(damage, tmp_path, folder):
    fetch_backbone(TINY, "random", tmp_path)
    file = tmp_path / WEIGHTS_FILE
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ModelError, match=f"{WEIGHTS_FILE} is damaged.*FetchWeights --rerun.*copy that again"):
        load_backbone(tmp_path)
    for source in (tmp_path, file):
        assert f"{file} is damaged" in refusal(source, folder)


@pytest.mark.parametrize("lost", [CARD_FILE, WEIGHTS_FILE])
def test_a_lost_file_is_named(lost, folder):
    fetch_backbone(TINY, "random", folder)
    (folder / lost).unlink()
    with pytest.raises(ModelError, match=f"{lost} cannot be read"):
        load_backbone(folder)
