"""VATEX (Wang et al., 2019): a JSON list per split. The English captions are read, or else the Chinese."""

from collections.abc import Iterator

from data.errors import DataError
from data.media import MediaFolder, is_file
from data.readers.entries import Entry, Format, Sources
from data.readers.files import FileSample, json_objects, json_text, read_json
from data.splits import split_in_name


def recognises(sample: FileSample) -> bool:
    has_captions = sample.has_json_keys("enCap") or sample.has_json_keys("chCap")
    return sample.has_json_keys("videoID") and (has_captions or "vatex" in sample.path.name.lower())


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    videos = [
        (split_in_name(path.stem), where, video)
        for path in sources.captions
        if "private" not in path.name.lower() or len(sources.captions) == 1  # That split has no references.
        for where, video in json_objects(read_json(path), path, "video")
    ]
    language = "enCap" if any("enCap" in video for _, _, video in videos) else "chCap"
    for split, where, video in videos:
        video_id = json_text(video, "videoID", where)
        captions = video.get(language, [])
        if not isinstance(captions, list) or not all(isinstance(caption, str) for caption in captions):
            raise DataError(f'{where}: "{language}" is not a list of sentences. Correct or remove the entry.')
        source, *times = video_id.rsplit("_", 2)
        file = media.by_name(f"{video_id}.mp4")
        start = end = None
        # VATEX publishes no clips, so users have either cut clips or the whole YouTube videos.
        if len(times) == 2 and all(map(str.isdecimal, times)) and not is_file(media.root / file):
            whole = media.by_name(f"{source}.mp4")
            if is_file(media.root / whole):
                file, start, end = whole, float(times[0]), float(times[1])
        yield Entry(where, video_id, file, split, captions, start=start, end=end, group=source)


FORMAT = Format("vatex", recognises, read)
