import configparser
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.readers.registry import FORMATS
from models.captioners.vlm_spec import VlmSpec
from pipeline.runtime.errors import USER_ERRORS
from pipeline.settings.paper import BY_FORMAT
from pipeline.settings.presets import PRESETS, DataKind
from pipeline.settings.reference import settings_reference
from pipeline.settings.resolve import layer_from_sections, resolve
from pipeline.settings.values import parse_assignments
from tests.conftest import PAPERS


def test_later_layers_win_and_within_one_a_captioners_own_name():
    settings = resolve({"a": {"marn.epochs": 1, "saat.width": 2}, "b": {"saat.epochs": "4", "epochs": "3"}})
    assert [settings.captioners[name].epochs for name in ("marn", "saat", "picknet")] == [3, 4, 3]
    assert settings.captioners["saat"].width == 2


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("data_format", ["table", *BY_FORMAT])
def test_every_preset_names_real_settings_backbones_and_layers(preset, data_format):
    assert data_format in FORMATS
    settings = resolve({}, PRESETS[preset](DataKind(data_format)))
    for name, spec in settings.captioners.items():
        for stream in spec.inputs().values():
            settings.check_stream(stream, name)


@pytest.mark.parametrize("preset", ["demo", "cpu", "gpu"])
def test_the_captioners_of_a_preset_read_the_same_backbones(preset):
    captioners = resolve({}, PRESETS[preset](DataKind())).captioners
    inputs = [captioners[name].inputs() for name in PAPERS]
    for name in ("2d", "3d"):
        assert (
            len({(streams[name].backbone, streams[name].size) for streams in inputs if name in streams}) == 1
        )


@pytest.mark.parametrize(
    ("typed", "size", "layer"),
    [
        ({}, 64, "pooled"),
        ({"motion_backbone": "inflated-resnet18"}, 64, "pooled"),
        ({"motion_backbone": "slow-r50"}, 0, "pooled"),
        ({"marn.motion_backbone": "c3d", "clip_size": 96}, 96, "fc6"),
    ],
)
def test_another_backbone_has_its_own_size_and_layer_not_the_presets(typed, size, layer):
    stream = resolve({"--set": typed}, PRESETS["demo"](DataKind("table"))).captioners["marn"].inputs()["3d"]
    assert (stream.size, stream.layer) == (size, layer)


def test_the_reference_uncommented_is_the_defaults():
    config = configparser.ConfigParser()
    config.read_string(re.sub(r"(?m)^; ", "", settings_reference()))
    sections = {name: dict(config[name]) for name in config.sections() if name not in ("weights", "features")}
    assert resolve({"luigi.cfg": layer_from_sections(sections)}) == resolve({})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=1, marn.b = 2,", {"a": "1", "marn.b": "2"}),
        ("weights.c3d=/x/one,two.pth,a=1", {"weights.c3d": "/x/one,two.pth", "a": "1"}),
        ("weights.timm/a.b=https://h/f?x=1", {"weights.timm/a.b": "https://h/f?x=1"}),
        ("", {}),
    ],
)
def test_assignments(text, expected):
    assert parse_assignments(text) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("epochs", "gives no value"),
        ("epochs=0", "a whole number of at least 1"),
        ("epochs=2.5", "a whole number"),
        ("learning_rate=nan", "a number above 0"),
        ("dropout=0,5", "a number from 0 to 0.99"),
        ("marn.mix=2", "from 0 to 1"),
        ("java=maybe", "true or false"),
        ("decoder=decrod", "Did you mean 'decord'?"),
        ("marm.top_k=1", "Did you mean 'marn'?"),
        ("saat.top_k=1", "no setting 'saat.top_k'"),
        ("saat.svo=spacy", "a setting of the whole run"),
        ("weights.resnet5=x", "Did you mean 'resnet50'?"),
        ("min_picks=9", "above max_picks"),
    ],
)
def test_refusals(text, said):
    with pytest.raises(USER_ERRORS, match=re.escape(said)):
        resolve({"--set": parse_assignments(text)})


def test_a_misspelt_section_is_refused_and_luigis_own_are_not():
    assert layer_from_sections({"core": {"workers": "2"}, "FetchWeights": {"backbone": "c3d"}}) == {}
    with pytest.raises(USER_ERRORS, match=r"Did you mean \[cam-rnn\]"):
        layer_from_sections({"cam_rnn": {}})


@given(st.sampled_from(["epochs", "marn.mix", "dropout", "java", "marn.cell"]), st.text(max_size=8))
def test_any_text_is_a_value_or_a_clear_refusal(key, text):
    try:
        settings = resolve({"--set": {key: text}})
    except USER_ERRORS as error:
        assert key in str(error)
    else:
        assert settings.captioners["marn"].epochs >= 1


def test_a_kind_of_jobs_own_setting_wins_and_only_some_kinds_get_a_gpu():
    typed = {"slurm.train.time": "1-12", "slurm.time": "90", "slurm.gpus": "a100:1"}
    jobs = resolve({"--set": typed}).cluster.jobs
    assert {kind: (job.minutes, job.gpus) for kind, job in jobs.items()} == {
        "decode": (90, "0"),
        "extract": (90, "a100:1"),
        "train": (36 * 60, "a100:1"),
        "score": (90, "0"),
    }


@pytest.mark.parametrize(
    ("time", "minutes"), [("5:30", 5.5), ("2:05:00", 125), ("1-0:30", 1470), ("2-1:0:30", 2940.5)]
)
def test_wall_times_are_read_as_slurm_reads_them(time, minutes):
    assert resolve({"--set": {"slurm.time": time}}).cluster.jobs["train"].minutes == minutes


def test_a_captioner_that_is_not_asked_for_objects_to_nothing():
    assert resolve({"--set": {"width": "50"}}).captioners["transformer"].check()
    assert layer_from_sections({"test": {"a": "1"}}) == {}


def test_a_presets_bare_settings_leave_the_pretrained_captioner_alone_and_a_users_do_not():
    preset = PRESETS["gpu"](DataKind()) | {"vlm.rank": 4}
    vlm = resolve({"--set": {"epochs": "3"}}, preset).captioners["vlm"]
    assert vlm == VlmSpec(rank=4, epochs=3)
