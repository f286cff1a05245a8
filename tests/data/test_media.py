from pathlib import Path

from data.media import MediaFolder, find_media, is_image


def test_a_gif_is_a_video():
    assert [is_image(Path(name)) for name in ("a.JPG", "a.gif", "a.png.mp4")] == [True, False, False]


def test_linked_folders_are_followed_once(tmp_path):
    for folder in ("set", "disk"):
        (tmp_path / folder).mkdir()
    for name in ("disk/a.mp4", "disk/._a.mp4", "set/b.png", "set/b.txt"):
        (tmp_path / name).touch()
    (tmp_path / "set/videos").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/back").symlink_to(tmp_path / "set")
    assert find_media(tmp_path / "set") == [tmp_path / "set/b.png", tmp_path / "set/videos/a.mp4"]


def test_of_two_copies_the_published_one_is_used_with_a_warning(tmp_path, caplog):
    for name in ("a.avi", "a.mp4", "b.jpg"):
        (tmp_path / name).touch()
    media = MediaFolder(tmp_path)
    assert (media.by_name("a.mp4"), media.by_name("b.mp4")) == ("a.mp4", "b.mp4")
    assert "a.mp4 and a.avi" in caplog.text
