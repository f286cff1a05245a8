from dataclasses import replace

import pytest

from data.corpus import Corpus, Item
from data.readers import read_corpus
from pipeline.corpus.catalogue import keys_of, read_catalogue, write_catalogue
from pipeline.corpus.failures import report_failures
from pipeline.corpus.left_out import read_left_out
from pipeline.corpus.user_files import files_at, media_of
from pipeline.runtime.errors import PipelineError
from tests.data.test_media import touch


def test_litter_is_listed_and_is_no_failure(tmp_path):
    touch(tmp_path, "in/a.mp4", "in/b.nef", "in/#recycle/c.mp4")
    corpus = read_corpus(tmp_path / "in")
    keys = keys_of(corpus, {"a.mp4": "a"})
    before = write_catalogue(replace(corpus, left_out={}), keys, tmp_path)
    assert write_catalogue(corpus, keys, tmp_path).partial_hashes["media"] != before.partial_hashes["media"]
    assert report_failures(read_catalogue(tmp_path, tmp_path / "in"), {}, 0, tmp_path / "in") == 0
    assert list(read_left_out(tmp_path / "in")) == list(read_left_out(tmp_path)) == ["#recycle/", "b.nef"]


def test_a_media_file_that_cannot_be_read_is_hashed_once_it_can(tmp_path):
    touch(tmp_path, "in/a.mp4", "in/b.mp4")
    corpus = read_corpus(tmp_path / "in")
    media, weights = media_of(corpus, tmp_path), files_at(tmp_path / "in/b.mp4", tmp_path)
    (tmp_path / "in/b.mp4").rename(tmp_path / "b")  # Unlike permissions, this stops root too.
    first = media.digests(None)
    assert first["b.mp4"] != first["a.mp4"] and media.unread() == ["b.mp4"]
    with pytest.raises(PipelineError, match="b.mp4 cannot be read"):
        weights.digests(None)
    (tmp_path / "b").rename(tmp_path / "in/b.mp4")
    assert media_of(corpus, tmp_path).digests(None) == dict.fromkeys(["a.mp4", "b.mp4"], first["a.mp4"])


@pytest.mark.parametrize(
    "has_own_splits, expected", [(False, "train train train test"), (True, "train test test test")]
)
def test_copies_share_a_split_that_reelcap_made(tmp_path, has_own_splits, expected):
    rows = [("a", "train", "a"), ("copy", "test", "film"), ("next", "test", "film"), ("b", "test", "b")]
    items = tuple(Item(name, f"{name}.mp4", split, ("a gull",), group=group) for name, split, group in rows)
    corpus = Corpus("table", tmp_path, items, has_own_splits=has_own_splits)
    outcome = write_catalogue(corpus, {"a": "1", "copy": "1", "next": "2", "b": "3"}, tmp_path)
    assert " ".join(item.split for item in read_catalogue(tmp_path, tmp_path).corpus.items) == expected
    assert outcome.details["copies"] == has_own_splits
