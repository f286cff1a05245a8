import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode

from models.backbones.network import load_backbone
from models.backbones.sizes import check_context, sample_bytes
from models.backbones.weights import fetch_backbone
from models.captioners import torch_language_model
from models.captioners.batch import END, Batch, Dims, Features, Videos, take
from models.captioners.interface import GenerationOptions
from models.captioners.packed_decoder import FIRST_WORD, PackedDecoder
from models.captioners.spec import ZERO_SHOT
from models.captioners.vlm import SECOND_PROMPT, Vlm
from models.captioners.vlm_spec import VlmSpec
from models.errors import ModelError
from tests.tiny_vlm import SIDE, TOKENS, WIDTH, write_checkpoint

PROMPT = "What moves?"
CAPTIONS = ["A red Square, at last!", "ein Würfel", "NASA's <end_of_utterance> 1000", "a circle"]


@pytest.fixture(scope="module")
def fetched(tiny_vlm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fetched")
    fetch_backbone("smolvlm", str(tiny_vlm), folder)
    return folder


def network_of(fetched, **settings):
    torch.manual_seed(0)
    spec = VlmSpec(**{"prompt": PROMPT, "max_tokens": 12, "rank": 4} | settings)
    return Vlm(spec, Dims(0, 0, {}, pretrained={"smolvlm": fetched})).eval()


def videos_of(lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    values = torch.randn(*mask.shape, TOKENS, WIDTH, generator=torch.Generator().manual_seed(0))
    return Videos({"frames": Features(values, mask)}, torch.zeros(len(lengths), 0))


def alone(videos, row):
    values, mask, _ = videos.inputs["frames"]
    frames = Features(values[row][mask[row]][None], mask[row][mask[row]][None])
    return Videos({"frames": frames}, videos.category[:1])


def batch_of(videos, captions, rows, weights=None):
    return Batch(videos, captions, rows, weights or [1.0] * len(rows), [], lambda *_: [])


@torch.no_grad()
def written(network, videos, **options):
    return [
        [caption.text for caption in row] for row in network.generate(videos, GenerationOptions(**options))
    ]


def train(network, batch, steps):
    optimiser = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], 0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        network(batch).backward()
        optimiser.step()


@torch.no_grad()
def test_the_loss_and_the_caption_are_those_of_stock_transformers(tiny_vlm, fetched, monkeypatch):
    from transformers import AutoModelForImageTextToText, AutoTokenizer

    stock, tokenizer = (
        kind.from_pretrained(tiny_vlm) for kind in (AutoModelForImageTextToText, AutoTokenizer)
    )
    pixels = torch.randint(256, (2, 1, SIDE, SIDE, 3), generator=torch.Generator().manual_seed(0)).byte()
    images = pixels.permute(1, 0, 4, 2, 3) / 127.5 - 1
    frame = f"<fake_token_around_image><global-img>{'<image>' * TOKENS}<fake_token_around_image>"
    chat = f"<|im_start|>User:{frame * 2}{PROMPT}<end_of_utterance>\nAssistant:"
    asked, answered = (
        torch.tensor([tokenizer.encode(text)]) for text in (chat, f"{chat} a red square<end_of_utterance>")
    )
    labels = answered.masked_fill(torch.arange(answered.shape[1]) < asked.shape[1], -100)
    logits = stock(answered, pixel_values=images).logits
    expected = functional.cross_entropy(logits[0, :-1], labels[0, 1:])

    tokens = load_backbone(fetched)(pixels)["grid"].flatten(1, 2)[None]
    videos = Videos({"frames": Features(tokens, torch.ones(1, 2, dtype=torch.bool))}, torch.zeros(1, 0))
    network = network_of(fetched)
    torch.testing.assert_close(network(batch_of(videos, ["a red square"], [0])), expected)
    said = stock.generate(asked, pixel_values=images, max_new_tokens=12, suppress_tokens=[0, 2, 3, 4])
    text = tokenizer.decode(said[0, asked.shape[1] :], skip_special_tokens=True)
    monkeypatch.setattr("models.captioners.vlm_sentences.shorten", lambda text, limit: text[:limit])
    assert written(network, videos) == [[" ".join(text.split())]]


@torch.no_grad()
def test_captions_that_share_a_prefix_have_the_losses_that_they_have_alone(fetched):
    network, videos, rows = network_of(fetched, max_tokens=50), videos_of([1, 3]), [1, 0, 1, 1]
    weights, lengths = [1.0, 0.5, 2.0, 1.0], [len(network.language.answer(text)) for text in CAPTIONS]
    each = [
        weight * length * network(batch_of(alone(videos, row), [caption], [0]))
        for caption, row, weight, length in zip(CAPTIONS, rows, weights, lengths, strict=True)
    ]
    torch.testing.assert_close(network(batch_of(videos, CAPTIONS, rows, weights)), sum(each) / sum(lengths))


@pytest.mark.parametrize("options", [{}, {"beam_size": 3}, {"temperatures": [0.5, 1, 1]}], ids=str)
def test_a_video_has_the_same_captions_beside_videos_with_more_frames(fetched, options):
    network, videos = network_of(fetched), videos_of([1, 3, 2])
    together = written(network, videos, **options)
    assert together == [written(network, alone(videos, row), **options)[0] for row in range(3)]
    assert len({captions[0] for captions in together}) == 3


def test_a_repeated_frame_is_shown_once(fetched):
    network, once = network_of(fetched), videos_of([1])
    values, mask, _ = once.inputs["frames"]
    twice = replace(once, inputs={"frames": Features(values.repeat(1, 2, 1, 1), mask.repeat(1, 2))})
    assert torch.equal(network.prefix(twice)[0], network.prefix(once)[0])


def test_it_learns_captions_as_they_were_typed_and_keeps_only_its_adapter(fetched, tmp_path):
    network, videos = network_of(fetched, max_tokens=50, rank=16), videos_of([2, 1, 2, 2])
    before = written(network, videos)
    train(network, batch_of(videos, CAPTIONS, range(4)), 80)
    for options in ({}, {"beam_size": 3}, {"temperatures": [0.1]}):  # the captions end at different steps
        assert written(network, videos, **options) == [[caption] for caption in CAPTIONS]

    network.save(tmp_path)
    assert all("lora" in name for name in network.trained_weights())
    for epochs in (1, 0):
        loaded = Vlm.load(replace(network.spec, epochs=epochs), network.dims, tmp_path)
        assert written(loaded, videos) == [[caption] for caption in CAPTIONS]
    network.variant = ZERO_SHOT
    assert written(network, videos) == before
    assert all(weight.requires_grad == (".lora_" in name) for name, weight in network.named_parameters())


def test_zero_shot_ends_with_its_first_sentence_unless_it_is_asked_something(fetched):
    first = "Dr. Li, 3.5 m up, is moving."
    videos, said = videos_of([1]), f"{first} A circle is red."
    teacher = network_of(fetched, prompt="", max_tokens=50)
    teacher.language.model.requires_grad_(True)
    with teacher.language.without_adapter():
        train(teacher, batch_of(videos, [said], [0]), 80)
    teacher.variant, steps = ZERO_SHOT, []
    teacher.language.register_forward_hook(lambda *_: steps.append(1))
    for options in ({}, {"beam_size": 3}, {"temperatures": [0.1]}):
        steps.clear()
        assert written(teacher, videos, **options) == [[first]]
        assert len(steps) == 1 + len(teacher.language.answer(first))  # The first call reads the prefix.

    teacher.spec = replace(teacher.spec, prompt=VlmSpec.caption_prompt)
    assert written(teacher, videos) == [[said]]
    for kept, expected in [
        (f"{first} A circle", first),
        ("Dr. Li, 3.", "Dr. Li"),
        ("Dr. Li, 3.5", "Dr. Li, 3.5"),
    ]:
        teacher.spec = replace(teacher.spec, max_tokens=len(teacher.language.encode(f" {kept}")))
        assert written(teacher, videos) == written(teacher, videos, temperatures=[0.1]) == [[expected]]


def test_only_the_videos_that_got_a_label_are_asked_again(fetched):
    network, videos = network_of(fetched, prompt="", max_tokens=50), videos_of([1, 1])
    network.language.model.requires_grad_(True)
    answers = {"": ["A circle is red.", "Red Hall."], SECOND_PROMPT: ["It is round.", "A sign is red."]}
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    with network.language.without_adapter():
        for _ in range(80):
            optimiser.zero_grad()
            for prompt in (SECOND_PROMPT, ""):
                network.spec = replace(network.spec, prompt=prompt)
                network(batch_of(videos, answers[prompt], [0, 1])).backward()
            optimiser.step()
    network.variant = ZERO_SHOT
    assert written(network, videos) == [["A circle is red."], ["A sign is red."]]


def test_a_zero_shot_caption_has_one_final_mark_and_no_broken_character(fetched):
    language = network_of(fetched).language

    def caption(text, max_tokens=50):
        words = [token + FIRST_WORD for token in language.encode(text)]
        return PackedDecoder(language, one_sentence=True).as_caption([*words, END], max_tokens).text

    assert caption(' A sign says "CUBA".') == caption(' A sign says "CUBA"') == 'A sign says "CUBA".'
    assert caption(" It is 2020. A year.") == "It is 2020."
    assert caption("猫在睡觉", max_tokens=7) == "猫在"  # Each character is three tokens.


class Operations(TorchDispatchMode):
    """Counts torch's operations by name and by the shape of their first argument."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[operation.overloadpacket.__name__, getattr(args[0], "shape", None)] += 1
        return operation(*args, **(kwargs or {}))


@torch.no_grad()
def test_a_step_on_a_device_reads_no_value(fetched, monkeypatch):
    """A tensor on the meta device has no values, so whatever would wait for a GPU raises an error."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # Older releases ask this of "meta".
    network = network_of(fetched)
    prefix, is_real = (tensor.to("meta") for tensor in network.prefix(videos_of([1, 2])))
    decoder = PackedDecoder(network.language.to("meta"), one_sentence=True)
    rows = torch.zeros(6, dtype=torch.long, device="meta")
    encoded = decoder.encode(prefix, is_real)
    scores, state = decoder.step(take(encoded, rows), take(decoder.start(encoded), rows), rows)
    assert len(scores) == 6 and state["sees"].shape == (6, prefix.shape[1] - 1 + 3)


def test_videos_are_sampled_together(fetched):
    network, sizes = network_of(fetched), []
    network.language.register_forward_hook(lambda _, inputs, states: sizes.append(len(states)))
    written(network, videos_of([1, 3, 2]), temperatures=[0.5, 1])
    assert sizes[:2] == [3, 3]


@torch.no_grad()
def test_frozen_weights_are_cast_once_and_then_restored(fetched):
    network, videos = network_of(fetched), videos_of([1])
    output = network.language.model.get_output_embeddings()
    weight = output.weight
    with torch.autocast("cpu", torch.bfloat16):
        expected = written(network, videos)
        network.uses_bfloat16 = lambda device: True
        with Operations() as operations:
            assert written(network, videos) == expected
    assert operations.counts["_to_copy", weight.shape] == 1
    assert output.weight is weight


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_card_without_bfloat16_computes_in_float32(fetched, monkeypatch, has_bfloat16):
    network, chosen = network_of(fetched), []
    monkeypatch.setattr("models.captioners.vlm.has_bfloat16", lambda device: has_bfloat16)
    monkeypatch.setattr(torch, "autocast", lambda _, dtype, enabled: chosen.append((dtype, enabled)))
    network.autocast(torch.device("cuda"))
    assert chosen == [(torch.bfloat16, has_bfloat16)]


def test_cudnn_attention_is_off_in_training_and_in_generation(fetched):
    network, videos, states = network_of(fetched), videos_of([1]), set()
    attention = network.language.model.base_model.layers[0].self_attn
    attention.register_forward_hook(lambda *_: states.add(torch.backends.cuda.cudnn_sdp_enabled()))
    network(batch_of(videos, ["a circle"], [0]))
    written(network, videos)
    assert states == {False} and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("device", "version", "attention"),
    [("mps", "2.12.1", "eager"), ("mps", "2.13.0", "sdpa"), ("cuda", "2.11.0+cu128", "sdpa")],
)
def test_mps_avoids_fused_attention_on_an_old_torch(monkeypatch, device, version, attention):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert torch_language_model.attention_for(torch.device(device)) == attention


def test_eager_attention_gives_the_same_loss_and_captions(fetched, monkeypatch):
    network, videos = network_of(fetched), videos_of([1, 3])
    batch = batch_of(videos, CAPTIONS, [1, 0, 1, 1])
    loss, captions = network(batch), written(network, videos, beam_size=3)
    monkeypatch.setattr(torch_language_model, "attention_for", lambda device: "eager")
    monkeypatch.setattr(functional, "scaled_dot_product_attention", None)
    torch.testing.assert_close(network(batch), loss)
    assert written(network, videos, beam_size=3) == captions


def fetch_with_template(tiny_vlm, folder, name, jinja):
    model = shutil.copytree(tiny_vlm, folder / "model")
    (model / name).write_text(json.dumps({"chat_template": jinja}) if name.endswith(".json") else jinja)
    (fetched := folder / "fetched").mkdir()
    fetch_backbone("smolvlm", str(model), fetched)
    return fetched


@pytest.mark.parametrize("name", ["chat_template.json", "chat_template.jinja"])
def test_the_chat_template_is_the_models(tiny_vlm, tmp_path, name):
    jinja = (
        "Hello.{% for turn in messages %}[{{ turn.role }}]{% for part in turn.content %}"
        "{{ part.text or '<image>;' }}{% endfor %}<|im_start|>{% endfor %}"
        "{{ '[assistant]' if add_generation_prompt }}"
    )
    network = network_of(fetch_with_template(tiny_vlm, tmp_path, name, jinja))
    language, prefix = network.language, network.prefix(videos_of([2]))[0][0]
    is_token = (prefix[:, None] == language.model.get_input_embeddings().weight).all(2)
    tokens = [*is_token.nonzero()[:, 1].tolist(), *language.answer("A cat.")]
    frame = "<fake_token_around_image><global-img><fake_token_around_image>;"
    expected = f"Hello.[user]{frame * 2}{PROMPT}<|im_start|>[assistant]A cat.<|im_start|>"
    assert language.tokenizer.decode(tokens, skip_special_tokens=False) == expected


@pytest.mark.parametrize(
    ("jinja", "cause"),
    [("{{ messages.__class__.__name__ }}", "cannot be rendered.*unsafe"), ("Hello", "does not put images")],
)
def test_a_template_that_leaves_the_sandbox_or_has_no_images_is_refused(tiny_vlm, tmp_path, jinja, cause):
    with pytest.raises(ModelError, match=cause):
        fetch_with_template(tiny_vlm, tmp_path, "chat_template.json", jinja)


def test_frames_must_fit_into_the_context(tmp_path):
    model = str(write_checkpoint(tmp_path / "model", context=128))
    check_context("smolvlm", model, 9)
    with pytest.raises(ModelError, match="128 tokens.*vlm.frames to 9 or less"):
        check_context("smolvlm", model, 10)
    with pytest.raises(ModelError, match="8,192 tokens"):
        check_context("smolvlm", "", 128)

    fetch_backbone("smolvlm", model, tmp_path)
    network, positions = network_of(tmp_path, max_tokens=500), []
    network.language.register_forward_hook(lambda _, inputs, states: positions.append(int(inputs[1].max())))
    written(network, videos_of([2]))
    assert 100 < max(positions) <= 128
    with pytest.raises(ModelError, match="'xyz xyz .* needs 401 tokens.*Shorten the caption"):
        network(batch_of(videos_of([2]), ["xyz " * 100], [0]))
    with pytest.raises(ModelError, match="of the 128 tokens.*Lower vlm.frames"):
        written(network, videos_of([15]))


def test_disk_use_is_estimated_from_the_chosen_model(tiny_vlm, fetched):
    for source in (tiny_vlm, fetched):
        assert sample_bytes("smolvlm", "grid", source=str(source)) == 2 * TOKENS * WIDTH
    assert sample_bytes("smolvlm", "grid") == 2 * 64 * 576
    assert sample_bytes("smolvlm", "grid", source="nobody/not-downloaded") is None


def test_a_model_that_was_taught_to_loop_does_not(fetched):
    network, videos = network_of(fetched, max_tokens=20), videos_of([1])
    train(network, batch_of(videos, [" ".join(["red"] * 30)], [0]), 20)
    for options in ({}, {"beam_size": 3}, {"temperatures": [0.5]}):
        [[caption]] = written(network, videos, **options)
        assert caption.startswith("red") and "red red " not in caption


def test_shards_and_a_fetched_folder_give_the_same_backbone(fetched, tmp_path):
    sharded = write_checkpoint(tmp_path / "sharded", max_shard_size="100KB")
    assert len(list(sharded.glob("*.safetensors"))) > 1
    expected = load_backbone(fetched).card
    for number, source in enumerate([sharded, fetched]):
        (folder := tmp_path / str(number)).mkdir()
        card = fetch_backbone("smolvlm", str(source), folder)
        assert (card.weights_sha256, card.language) == (expected.weights_sha256, expected.language)
    assert not any(str(tmp_path) in file.read_text() for file in (tmp_path / "0").rglob("*.json"))


def retype(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "llava"}))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (retype, "model_type 'llava'"),
        (lambda folder: (folder / "config.json").unlink(), "config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(tiny_vlm, tmp_path, spoil, cause):
    spoil(shutil.copytree(tiny_vlm, tmp_path / "model"))
    with pytest.raises(ModelError, match=f"(?s){cause}.*Set vlm.model"):
        fetch_backbone("smolvlm", str(tmp_path / "model"), tmp_path)


def test_random_weights_are_refused(tmp_path):
    with pytest.raises(ModelError, match="random weights can write nothing"):
        fetch_backbone("smolvlm", "random", tmp_path)


@torch.no_grad()
def test_two_prompts_that_share_the_frames_are_answered_as_each_is_alone(fetched, monkeypatch):
    videos, network = videos_of([2, 1, 3]), network_of(fetched, prompt="", epochs=0)
    together = [[caption.text for caption in answers] for answers in network.alternatives(videos)]
    actions = written(network, videos)
    monkeypatch.setattr(VlmSpec, "caption_prompt", VlmSpec.neutral_prompt)
    assert together == [
        scene + action for scene, action in zip(written(network, videos), actions, strict=True)
    ]
    assert any(scene != action for scene, action in together)
