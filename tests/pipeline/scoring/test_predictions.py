import json
from pathlib import Path

import pytest

from data.corpus import Corpus, Item
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.predictions import read_predictions, score_file

pytestmark = pytest.mark.usefixtures("no_java")

CORPUS = Corpus(
    "table",
    Path(),
    (
        Item("dog", "dog.mp4", "test", ("a dog runs",)),
        Item("cat", "cat.mp4", "test", ("a cat sleeps",)),
        Item("owl", "owl.mp4", "test", ("an owl hoots",)),
        Item("blank", "blank.mp4", "test"),
        Item("man", "man.mp4", "train", ("a man cooks",)),
        Item("new", "new.mp4", "val"),
    ),
)
ALIASES = {"vid1": "dog", "cat": "owl"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "predictions.json"


def write(path, captions):
    path.write_text(json.dumps([{"image_id": key, "caption": text} for key, text in captions.items()]))
    return path


def test_ids_become_strings_and_stay_as_typed(path):
    write(path, {7: "a", "007": "b", 8.0: "c", "NA": ""})
    assert read_predictions(path) == {"7": "a", "007": "b", "8": "c", "NA": ""}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_other_key_names(path, encoding):
    path.write_text('[{"id": 0, "Video_ID": "a",\r\n "sentence": "un café"}]', encoding=encoding)
    assert read_predictions(path) == {"a": "un café"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ('[{"image_id": 1,\n"caption"', "line 2"),
        ("[]", "no list"),
        ('{"a": ["a dog", "a cat"]}', "caption of 'a' is not text"),
        ('{"a": "a dog", "a": "a cat"}', "'a' is predicted twice"),
        ('["a dog"]', 'entry 1 has no "image_id"'),
        ('[{"image_id": 1}]', 'entry 1 has no "caption"'),
        ('[{"image_id": true, "caption": "a"}]', "the id True"),
        ('[{"image_id": 1, "caption": null}]', "caption of 1 is not text"),
        (
            '[{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}]',
            "entry 2: '1' is predicted twice",
        ),
    ],
)
def test_bad_files_name_the_file_and_the_cause(path, content, message):
    path.write_text(content)
    with pytest.raises(PipelineError, match=f"predictions.json.*{message}"):
        read_predictions(path)


def test_a_missing_file(path):
    with pytest.raises(PipelineError, match="predictions.json cannot be read"):
        read_predictions(path)


def test_aliases_are_followed_and_what_is_left_out_is_counted(path, caplog):
    write(path, {"vid1": "a dog runs", "cat": "a cat sleeps", "blank": "a wall"})
    scores = score_file(path, CORPUS, "test", ALIASES)
    assert set(scores.per_item) == {"dog", "cat"}  # an item's own id comes before an alias
    assert scores.overall["ROUGE-L"] == pytest.approx(100)
    assert scores.left_out == 1
    for warning in ("1 of the 3 test items", "1 predicted items have no references", "Java was not found"):
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("ids", "split", "message"),
    [
        (["dog", "fox"], "test", "1 of its 2 ids .* No item is named 'fox'"),
        (["man"], "test", "'man' is in train"),
        (["dog", "vid1"], "test", "'dog' and 'vid1' are the same item"),
        (["blank"], "test", "only items with no reference"),
        (["new"], "val", "'val' split has no reference captions. Choose one of: test, train"),
    ],
)
def test_ids_that_do_not_fit_the_split(path, ids, split, message):
    with pytest.raises(PipelineError, match=message):
        score_file(write(path, dict.fromkeys(ids, "a dog")), CORPUS, split, ALIASES)


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.json", '{"dog": ["a dog runs"], "cat": "a cat sleeps"}'),
        ("p.json", '{"dog": [{"caption": "a dog runs"}], "cat": [{"caption": "a cat sleeps"}]}'),
        (
            "p.json",
            '{"results": [{"id": "dog.mp4", "text": "a dog runs"}, {"id": "cat", "text": "a cat sleeps"}]}',
        ),
        (
            "p.jsonl",
            '{"file": "/v/dog.mp4", "caption": "a dog runs"}\n{"file": "cat.avi", "caption": "a cat sleeps"}',
        ),
        ("p.txt", "./clips/dog.mp4\ta dog runs\nclips\\cat.mp4\ta cat sleeps\n"),
        ("p.csv", "Mine\n\nVideo ID;Prediction\r\ndog;a dog runs\r\ncat;['a cat sleeps']\r\n"),
    ],
)
def test_other_layouts_and_file_names_as_ids(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    scores = score_file(tmp_path / name, CORPUS, "test", {})
    assert (set(scores.per_item), scores.overall["ROUGE-L"]) == ({"dog", "cat"}, pytest.approx(100))


def test_a_table_with_the_references_in_it_is_refused(tmp_path):
    (tmp_path / "p.csv").write_text("id,caption,prediction\ndog,a dog runs,a cat\n")
    with pytest.raises(PipelineError, match="may both be the prediction"):
        read_predictions(tmp_path / "p.csv")
