import hashlib
import json

import pytest

from data.errors import DataError
from data.litter import EXPORT_FILE
from data.readers import read_corpus
from data.readers.sidecars import SIDECARS, SUBTITLES, captioned_by_user
from tests.data.test_formats import CAT, DOG, write

SRT = (
    "1\n00:00:00,000 --> 00:00:01,500\n<i>a cat</i> sits\nin a café\n\n"
    f"2\n00:01:01,000 --> 00:01:02,000\n{DOG}\n"
)
VTT = (
    "WEBVTT\n\nNOTE by hand\n\nfirst\n"
    "00:00.000 --> 00:01.500 align:start\n<v Ann>a cat sits in a caf&eacute;\n\n"
    f"00:01.500 --> 00:02.000\n\n01:01.000 --> 01:02.000\n{DOG}"
)


@pytest.mark.parametrize(
    "name, content",
    [
        ("x/a.txt", f"{CAT}\n\n{DOG}\n"),
        ("x/a.TXT", f"{CAT}\n{DOG}"),
        ("x/a.mp4.caption", f"{CAT}\n{DOG}"),
        ("x/a.json", json.dumps({"url": "http://x/1", "caption": [CAT, DOG]})),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_beside_a_video_has_its_captions(tmp_path, name, content, encoding):
    others = {"x/a.mp4": "", "x/b.mp4": "", "x/b.json": '{"description": "Subscribe!"}', "x/b.srt": SRT}
    write(tmp_path, others | {name: content}, encoding, "\r\n")
    assert [(item.id, item.captions) for item in read_corpus(tmp_path).items] == [
        ("a", (CAT, DOG)),
        ("b", ()),
    ]
    assert read_corpus(tmp_path, sidecars=False).format == "media"


def test_folders_give_the_splits_and_the_media_may_be_elsewhere(tmp_path):
    write(
        tmp_path, {"text/train/a.txt": CAT, "text/eval/a.txt": DOG, "v/train/a.png": "", "v/eval/a.png": ""}
    )
    items = read_corpus(tmp_path / "text", tmp_path / "v", SIDECARS).items
    assert [(item.split, *item.captions) for item in items] == [("val", DOG), ("train", CAT)]


@pytest.mark.parametrize(
    "name, content", [("a.srt", SRT), ("a.mp4.SRT", SRT), ("a.en_GB.vtt", VTT), ("a.en-GB.vtt", VTT)]
)
def test_subtitles_are_captions_only_when_asked_for(tmp_path, name, content):
    write(tmp_path, {"a.mp4": "", name: content}, newline="\r\n")
    assert read_corpus(tmp_path).format == "media"
    items = read_corpus(tmp_path, None, SUBTITLES).items
    assert [(item.id, item.start, item.end, *item.captions) for item in items] == [
        ("a_0_1.5", 0, 1.5, CAT),
        ("a_61_62", 61, 62, DOG),
    ]


def test_subtitles_in_two_languages_or_in_none_are_refused(tmp_path):
    write(tmp_path, {"a.mp4": ""})
    with pytest.raises(DataError, match="has captions in a file of the same name"):
        read_corpus(tmp_path, None, SUBTITLES)
    write(tmp_path, {"a.en.srt": SRT, "a.fr.srt": SRT})
    with pytest.raises(DataError, match="Keep one language"):
        read_corpus(tmp_path, None, SUBTITLES)


@pytest.mark.parametrize(
    "content",
    [
        "WEBVTT\n00:01.000\t-->\t00:02.500\nin\n1984\n\n00:03.000-->00:04.000\n \n1 < 2 > 0\n",
        "WEBVTT\n\n00:01.000 --> 00:02.500\nin 1984\n00:03.000 --> 00:04.000\n1 < 2 > 0\n \nNOTE the end",
        "\n1\n00:00:01,000 --> 00:00:02,500\nin\n\n1984\n2 \n00:00:03,000 --> 00:00:04,000\n\n1 < 2 > 0\n",
        "WEBVTT\n\n00:01.000 --> 00:02.500\n\nin\n\n1984\n\nNOTE a\n\nb\n00:03.000 --> 00:04.000\n1 < 2 > 0",
        "WEBVTT\n\n00:01.000 --> 00:02.500\nin<br>1984\n\n2\r\r\n00:03.000 --> 00:04.000\r\r\n1 < 2 > 0",
        "1\n0:00:01,000 --> 0:00:02,500\nin 1984\n\ufeff1\n0:00:03,000 --> 0:00:04,000\n1 < 2 > 0",
        "0:0:1.0 --> 0:0:2.5\nin 1984\n\n00:00:03,000 --> 00:00:04,000 X1:4\n{\\an8}1 < 2 > 0",
    ],
)
def test_cues_are_read_however_they_are_spaced(tmp_path, content):
    write(tmp_path, {"a.mp4": "", "a.srt": content})
    cues = [(item.start, item.end, *item.captions) for item in read_corpus(tmp_path, None, SUBTITLES).items]
    assert cues == [(1, 2.5, "in 1984"), (3, 4, "1 < 2 > 0")]


@pytest.mark.parametrize("name, content", [("a.srt", SRT), ("a.vtt", VTT)])
def test_a_cue_may_have_an_arrow_in_its_text(tmp_path, name, content):
    write(tmp_path, {"a.mp4": "", name: content.replace(DOG, "Exit --> left")})
    assert read_corpus(tmp_path, None, SUBTITLES).items[1].captions == ("Exit --> left",)


@pytest.mark.parametrize("times", ["00:01:61,000 --> 00:02:02,000", "00:01:01,000 -> 00:01:02,000"])
def test_a_mistyped_cue_is_named(tmp_path, times):
    write(tmp_path, {"a.mp4": "", "a.srt": SRT.replace("00:01:01,000 --> 00:01:02,000", times)})
    with pytest.raises(DataError, match=f"a.srt, cue 2: '{times}' is not"):
        read_corpus(tmp_path, None, SUBTITLES)


def test_a_prompt_is_a_caption_unless_it_has_an_answer(tmp_path):
    write(tmp_path, {"a.csv": f"video,negative_prompt,prompt\na.mp4,blurry,{CAT}"})
    assert read_corpus(tmp_path / "a.csv").items[0].captions == (CAT,)
    write(tmp_path, {"a.csv": f"video,prompt,response\na.mp4,What happens?,{CAT}"})
    with pytest.raises(DataError, match="Name those two columns"):
        read_corpus(tmp_path / "a.csv")


def test_an_exported_caption_is_the_users_only_once_it_is_edited(tmp_path):
    lines = [{"file": f"day/{name}.txt", "sha256": hashlib.sha256(CAT.encode()).hexdigest()} for name in "ab"]
    files = {"day/a.mp4": "", "day/a.txt": CAT, "day/b.mp4": "", "day/b.txt": CAT}
    write(tmp_path, files | {EXPORT_FILE: "\n".join(map(json.dumps, lines))})
    with pytest.raises(DataError, match="None of the 2 captions"):
        captioned_by_user(read_corpus(tmp_path))
    write(tmp_path, {"day/b.txt": DOG})
    assert [item.captions for item in captioned_by_user(read_corpus(tmp_path / "day")).items] == [(DOG,)]
