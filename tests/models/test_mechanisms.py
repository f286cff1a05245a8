"""Each paper's idea wins on a task that needs it, and gains nothing on the control."""

import pytest

from benchmarks.mechanisms import cam_rnn, hard_attention, marn, picknet, saat

pytestmark = pytest.mark.slow


@pytest.fixture
def outcomes(tmp_path):
    return lambda paper: [
        paper.run(tmp_path / str(is_control), 1, is_control) for is_control in (False, True)
    ]


def test_picknet_picks_the_key_frames(outcomes):
    task, control = outcomes(picknet)
    assert task["key frames picked"] > 90 > 30 > control["key frames picked"]
    assert task["right, learned picks"] > 50 + max(task["right, random picks"], task["right, even picks"])
    assert control["right, learned picks"] < 10 + control["right, random picks"]
    assert min(task["videos with 3 to 7 picks"], control["videos with 3 to 7 picks"]) >= 95


def test_marns_memory_recalls_rare_nouns(outcomes):
    task, control = (
        outcome["rare nouns right, with the memory"] - outcome["rare nouns right, base decoder"]
        for outcome in outcomes(marn)
    )
    assert task > 30 > 15 > control


def test_cam_rnn_finds_a_small_object_and_opens_its_gate_for_it(outcomes):
    task, control = outcomes(cam_rnn)
    assert min(task["right, visual-rnn"], task["right, cam-rnn"]) > 25 + task["right, frame-rnn"]
    assert task["right, frame-rnn"] > task["right, none-rnn"]
    assert task["gate on the animal"] > 10 + task["gate on other words"]
    assert control["right, cam-rnn"] < 5 + control["right, none-rnn"]


def test_saat_tells_who_acts_by_the_boxes_and_marks_the_right_ones(outcomes):
    task, control = outcomes(saat)
    assert task["subject and object right, with boxes"] > 90
    assert (
        max(task["subject and object right, without boxes"], control["subject and object right, with boxes"])
        < 60
    )
    assert min(task["attention on the true subject"], task["attention on the true object"]) > 50


def test_hard_attention_learns_where_to_look_by_reinforce(outcomes):
    task, control = (
        outcome["right, with REINFORCE"] - outcome["right, without REINFORCE"]
        for outcome in outcomes(hard_attention)
    )
    assert task > 40 > 5 > control
