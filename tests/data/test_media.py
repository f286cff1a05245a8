import os
import subprocess
import sys
from pathlib import Path

import pytest

from data.litter import EXPORT_FILE
from data.media import Listing, MediaFolder, is_image, list_media
from data.names import printable_name
from data.readers import read_corpus, read_footage
from pipeline.storage.ownership import mark
from pipeline.storage.spreadsheets import write_spreadsheet


def test_a_gif_is_a_video():
    assert [is_image(Path(name)) for name in ("a.JPG", "a.gif", "a.png.mp4")] == [True, False, False]


def test_linked_folders_are_followed_once(tmp_path):
    for folder in ("set", "disk"):
        (tmp_path / folder).mkdir()
    for name in ("disk/a.mp4", "disk/._a.mp4", "set/b.png", "set/b.txt"):
        (tmp_path / name).touch()
    (tmp_path / "set/videos").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/back").symlink_to(tmp_path / "set")
    assert list_media(tmp_path / "set").files == ["b.png", "videos/a.mp4"]


def test_of_two_copies_the_published_one_is_used_with_a_warning(tmp_path, caplog):
    for name in ("a.avi", "a.mp4", "b.jpg"):
        (tmp_path / name).touch()
    media = MediaFolder(tmp_path)
    assert (media.by_name("a.mp4"), media.by_name("b.mp4")) == ("a.mp4", "b.mp4")
    assert "a.mp4 and a.avi" in caplog.text


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "folder",
    [
        *("day/@eaDir", "#recycle", "@Recently-Snapshot", "day/.@__thumb", "$RECYCLE.BIN", ".Trash-1000"),
        *("PRIVATE/M4ROOT/SUB", "PRIVATE/M4ROOT/THMBNL", "CONTENTS/PROXY", "DCIM/.thumbnails", ".private"),
        *("Adobe Premiere Pro Video Previews", "CacheClip", "Cut.fcpbundle/Day 1/Transcoded Media"),
        *("Avid MediaFiles/Proxy", "Catalog Previews.lrdata", "1700000000000/preview"),
    ],
)
def test_litter_is_one_line_and_is_read_when_it_is_named(tmp_path, folder):
    touch(tmp_path, "a.mp4", f"{folder}/b.mp4", f"{folder}/deeper/c.jpg")
    listing = list_media(tmp_path)
    assert (listing.files, list(listing.left_out)) == (["a.mp4"], [f"{folder}/"])
    assert list_media(tmp_path / folder) == Listing(["b.mp4", "deeper/c.jpg"], {})


def test_a_users_folder_with_a_common_name_is_read(tmp_path):
    folders = ["Previews", "cache", "Trash", "Recycler", "sub", "Proxies", "Thumbnails", "Transcoded Media"]
    folders += ["Cut.fcpbundle/Day 1/Original Media", "Avid MediaFiles/MXF/1", "Me.photoslibrary/originals"]
    names = sorted(["a.mp4", *(f"{folder}/b.mp4" for folder in folders)])
    touch(tmp_path, *names, ".git/HEAD", "._a.mp4", "notes.txt")
    assert list_media(tmp_path) == Listing(names, {})


def test_a_proxy_is_left_out_only_if_its_original_can_be_read(tmp_path):
    touch(tmp_path, "a.mov", "b.braw", "Proxies/a_Proxy.mov", "Proxies/b.mov")
    listing = list_media(tmp_path)
    assert (listing.files, list(listing.left_out)) == (["Proxies/b.mov", "a.mov"], ["Proxies/", "b.braw"])


def test_exported_clips_are_no_footage_but_are_a_data_set(tmp_path):
    touch(tmp_path, "a.mp4", "out/day/a_0-1.mp4", "out/mine.mp4")
    (tmp_path / "out/day/a_0-1.txt").write_text("a gull lands")
    (tmp_path / "out" / EXPORT_FILE).write_text('{"file": "day/a_0-1.mp4"}\n{"fi')
    footage = read_footage(tmp_path, None, None, tmp_path / "work")
    assert ([item.media for item in footage.items], list(footage.left_out)) == (
        ["a.mp4", "out/mine.mp4"],
        ["out/"],
    )
    assert list_media(tmp_path / "out").files == ["day/a_0-1.mp4", "mine.mp4"]
    assert [item.id for item in read_corpus(tmp_path).items if item.captions] == ["a_0-1"]


def test_work_folders_are_not_footage(tmp_path):
    touch(tmp_path, "a.mp4", "work/b.jpg", "old/demo/c.mp4")
    mark(tmp_path / "old/demo")
    assert list_media(tmp_path, work_dir=tmp_path / "work") == Listing(["a.mp4"], {})


def test_media_are_read_or_named(tmp_path):
    touch(tmp_path, "a.MOD", "b.insv", "c.CR3", "d.jxl", "e.LRV", ".f.mp4", "g.ogg", "h.dat")
    (tmp_path / "i.DAT").write_bytes(b"RIFF\0\0\0\0CDXAfmt ")
    (tmp_path / "disk").symlink_to(tmp_path / "unmounted")
    listing = list_media(tmp_path)
    assert listing.files == ["a.MOD", "b.insv", "i.DAT"]
    assert list(listing.left_out) == [".f.mp4", "c.CR3", "d.jxl", "disk", "e.LRV", "g.ogg"]


@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_a_locked_folder_is_named_and_the_rest_is_read(tmp_path, mode):
    touch(tmp_path, "a.mp4", "locked/b.mp4")
    (tmp_path / "locked").chmod(mode)
    code = "import sys, pathlib, data.readers as r; c = r.read_corpus(pathlib.Path(sys.argv[1])); "
    code += "print(*(item.media for item in c.items), c.left_out)"
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    output = subprocess.check_output([*as_user, sys.executable, "-c", code, tmp_path], text=True)
    (tmp_path / "locked").chmod(0o700)
    assert output.startswith("a.mp4 {'locked/': 'it cannot be listed: Permission denied")


@pytest.mark.parametrize("name", ["caf\udce9.mp4", "back\\slash.mp4", "two\nlines.mp4", "a\\udce9.mp4"])
@pytest.mark.parametrize("sheet", ["rows.csv", "rows.xlsx"])
def test_a_spreadsheet_leads_back_to_a_file_with_an_odd_name(tmp_path, name, sheet):
    touch(tmp_path, name)
    write_spreadsheet(
        tmp_path / sheet, ["file", "caption"], [[printable_name(str(tmp_path / name)), "a gull"]]
    )
    assert [item.media for item in read_corpus(tmp_path / sheet).items] == [name]
