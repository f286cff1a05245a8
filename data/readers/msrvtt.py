"""MSR-VTT (Xu et al., 2016): `videodatainfo.json`, or one file for train and val and one for test."""

from collections import defaultdict
from collections.abc import Iterator

from data.errors import DataError
from data.media import MediaFolder
from data.readers.entries import Entry, Format, Sources, located_at
from data.readers.files import FileSample, json_objects, json_text, read_json
from data.splits import parse_split


def recognises(sample: FileSample) -> bool:
    return sample.is_json_object and (
        sample.has_json_keys("videos", "video_id") or sample.has_json_keys("sen_id", "video_id")
    )


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    videos: dict[str, Entry] = {}
    for path in sources.captions:
        content = read_json(path)
        captions = defaultdict(list)
        for where, sentence in json_objects(content.get("sentences", []), path, "sentence"):
            captions[json_text(sentence, "video_id", where)].append(json_text(sentence, "caption", where))
        for where, video in json_objects(content.get("videos"), path, "video"):
            video_id = json_text(video, "video_id", where)
            split_name = json_text(video, "split", where, required=False)
            with located_at(where):
                split = parse_split(split_name) if split_name else None
            # "start time" and "end time" are left out: they place the clip in its YouTube source, and
            # the published clips are already cut.
            entry = Entry(
                where,
                video_id,
                media.by_name(f"{video_id}.mp4"),
                split,
                captions.pop(video_id, []),
                category=json_text(video, "category", where, required=False),
                group=json_text(video, "url", where, required=False),
            )
            _keep_fuller(videos, entry)
        if captions:
            raise DataError(
                f"{path} has sentences for {next(iter(captions))!r}, which is not among its videos. "
                "Add the video or remove its sentences."
            )
    yield from videos.values()


def _keep_fuller(videos: dict[str, Entry], entry: Entry) -> None:
    """Keep the entry with captions: the test file is published with and without, and people keep both."""
    earlier = videos.get(entry.id)
    if earlier is None or not earlier.captions:
        videos[entry.id] = entry
    elif entry.captions and (entry.split, entry.captions) != (earlier.split, earlier.captions):
        raise DataError(
            f"{entry.where}: {entry.id!r} has another split or other sentences in {earlier.where}. "
            "Keep one release of MSR-VTT in the folder, or name the file that you mean."
        )


FORMAT = Format("msr-vtt", recognises, read)
