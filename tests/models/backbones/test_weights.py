"""Every source of weights, and every way in which one can be wrong."""

import json
import socket
import threading
import time
from dataclasses import replace
from fractions import Fraction
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save

from models.backbones import sources
from models.backbones.card import CARD_FILE, WEIGHTS_FILE
from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.errors import ModelError

TINY = "timm/test_resnet.r160_in1k"


@pytest.fixture(scope="module")
def tensors():
    return timm.create_model("test_resnet").state_dict()


class Files(BaseHTTPRequestHandler):
    """Serves `server.files`, with the headers that the hub's client looks for."""

    def do_HEAD(self):
        content = self.server.files.get(self.path.partition("?")[0])
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("ETag", sha256(content or b"").hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound" if "/owner/" in self.path else "RepoNotFound")
        self.end_headers()
        return content or b""

    def do_GET(self):
        content = self.do_HEAD()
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
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return use


@pytest.fixture
def server(use_hub):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        use_hub(server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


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
    monkeypatch.setattr(sources, "SILENCE_SECONDS", 0.1)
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


def test_a_damaged_folder_is_refused(folder):
    fetch_backbone(TINY, "random", folder)
    (folder / WEIGHTS_FILE).write_bytes(save({"conv1.0.weight": torch.ones(1)}))
    with pytest.raises(ModelError, match="do not fit"):
        load_backbone(folder)
    (folder / WEIGHTS_FILE).write_bytes(b"cut")
    with pytest.raises(ModelError, match="no whole backbone"):
        load_backbone(folder)
