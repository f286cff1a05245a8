from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.retrieval.terms import terms_of
from pipeline.runtime.errors import PipelineError
from tests.pipeline.retrieval.made_up import MadeUp, file

FILLER = " ".join(f"filler{letter}" for letter in "abcdefghijklmnopqrs")
TALK = [(0, 10, f"{FILLER} we opened the harbour bridge"), (10, 20, f"in the spring of 1932 {FILLER}")]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    files = {
        "talks/mayor.mp4": file(
            "a",
            (0, 10, "a man at a desk", "Zoë Okonkwo\nMayor"),
            (10, 20, "a bridge near the harbour"),
            speech=TALK,
            recorded="2021-06-05T23:30:00",
        ),
        "talks2/BeachDay_0012.mp4": file(
            "b",
            (0, 5, "dogs running"),
            (5, 9, "a dog runs", "北京奥运会开幕"),
            recorded="2023-01-01T00:00:00",
        ),
        "recorder.wav": file("c", speech=[(2, 6, "testing the levels"), (40, 44, "私は東京に住んでいます")]),
    }
    return MadeUp(tmp_path_factory.mktemp("words")).index("footage", files)


def places(hits):
    return [(hit.file.rpartition("/")[2], hit.start) for hit in hits]


def test_a_spoken_phrase_is_found_across_a_cut_and_starts_at_its_moment(made_up):
    hit = made_up.search("harbour bridge in the spring")[0]
    assert hit.matched[0] == "speech" and "the harbour bridge in the spring of 1932" in hit.words["speech"]
    assert 9 < hit.start < 9.3 and 10.5 < hit.end < 11 and hit.id == made_up.column("id")[0] and not hit.weak


def test_a_phrase_with_a_misheard_word_is_still_a_good_match(made_up):
    hit = made_up.search("we opened the arbor bridge")[0]
    assert hit.matched[0] == "speech" and 8.3 < hit.start < 8.5 and not hit.weak
    assert all(hit.weak for hit in made_up.search("a ferry in the harbour of a quiet town"))


def test_the_exact_words_outrank_other_endings(made_up):
    assert places(made_up.search("dog runs")) == [("BeachDay_0012.mp4", 5), ("BeachDay_0012.mp4", 0)]
    assert places(made_up.search("dogs running"))[0] == ("BeachDay_0012.mp4", 0)


@pytest.mark.parametrize("quotes", ['""', "\u201c\u201d", "\u201e\u201c"])
def test_quotes_ask_for_a_phrase(made_up, quotes):
    assert len(made_up.search("harbour bridge")) == 2
    assert [hit.matched for hit in made_up.search("harbour bridge".join(quotes))] == [["speech"]]
    assert made_up.search("bridge harbour".join(quotes)) == []


@pytest.mark.parametrize(
    ("query", "kind", "found"),
    [
        ("zoe OKONKWO", "text", ("mayor.mp4", 0)),
        ("Okonkwo, Zoe\u0308", "text", ("mayor.mp4", 0)),
        ("奥运", "text", ("BeachDay_0012.mp4", 5)),
        ("beach day", "name", ("BeachDay_0012.mp4", 0)),
        ("beachday_0012.MP4", "name", ("BeachDay_0012.mp4", 0)),
        ("2021-06-05", "name", ("mayor.mp4", 0)),
        ("東京", "speech", ("recorder.wav", pytest.approx(41, abs=0.1))),
    ],
)
def test_words_are_found_however_they_are_typed(made_up, query, kind, found):
    hit = made_up.search(query)[0]
    assert (hit.matched[0], places([hit])[0], hit.weak) == (kind, found, False)


@pytest.mark.parametrize("query", ["dog NOT runs", 'dog" OR', "stems:dog*", "NEAR(dog", "dog'; --", "^dog\0"])
def test_a_query_is_never_syntax(made_up, query):
    assert ("BeachDay_0012.mp4", 5) in places(made_up.search(query, kinds=["caption"]))


@given(st.text(max_size=30))
def test_any_text_is_searched_or_has_no_words(made_up, query):
    if terms_of(query):
        assert all(hit.matched for hit in made_up.search(query))
    else:
        with pytest.raises(PipelineError, match="has no words"):
            made_up.search(query)


def test_kinds_folders_and_dates_narrow_a_search(made_up):
    def files(**options):
        return {hit.file.rpartition("/")[2] for hit in made_up.search("footage", **options)}

    assert len(files()) == 3 and files(kinds=["caption", "speech"]) == set()
    assert files(under=made_up.home / "footage/talks") == files(under="talks/") == {"mayor.mp4"}
    assert files(after=date(2021, 6, 5), before=date(2023, 1, 1)) == {"mayor.mp4"}
    assert files(after=date(2021, 6, 6)) == {"BeachDay_0012.mp4"}
    with pytest.raises(PipelineError, match="No indexed file is under tal. The index's folders are"):
        files(under="tal")
    with pytest.raises(PipelineError, match="There is no 'speach' to search in. Did you mean 'speech'"):
        files(kinds=["speach"])


def test_a_sound_file_has_rows_of_speech_with_no_picture(made_up):
    rows = [made_up.column(name)[-2:] for name in ("start", "end", "speech", "width")]
    assert rows == [[0, 40], [40, 44], ["testing the levels", "私は東京に住んでいます"], [None, None]]


def test_a_name_that_matches_many_files_shows_each_before_their_other_shots(tmp_path):
    shots = [(start, start + 1) for start in range(20)]
    made_up = MadeUp(tmp_path).index("footage", {f"anna {n}.mp4": file(str(n), *shots) for n in range(3)})
    assert len({hit.file for hit in made_up.search("anna", top=3)}) == 3
