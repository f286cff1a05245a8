"""The recall of `reelcap search` on MSR-VTT, with machine transcripts as subtitles and no captions.

    python -m benchmarks.search VIDEOS QUERIES.tsv WORK [--set K=V]

QUERIES.tsv has the columns `video_id`, `query` and `transcript`. A query is found if a shot of its clip is.
The weight of shared words is chosen on one half of the queries and scored on the other, both ways round. The
intervals are a paired bootstrap against the first row.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import av
import luigi
import numpy as np

from pipeline.captioning.timed import Cue, web_vtt
from pipeline.retrieval import word_search
from pipeline.retrieval.search import Index, open_index
from tasks import IndexVideos

WEIGHTS, RESAMPLES = (0.01, 0.02, 0.03), 10_000


def indexed(footage: Path, work: Path, settings: str) -> Index:
    """Index the footage without captions, and open the index."""
    command = IndexVideos(dataset=footage, work_dir=work, set=f"index_captions=false,{settings}")
    assert luigi.build([command], log_level="WARNING")
    return open_index(work)


def read_tsv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def write_footage(rows: Sequence[dict[str, str]], videos: Path, footage: Path) -> None:
    """Link each clip, and give it its transcript as one cue."""
    footage.mkdir(parents=True, exist_ok=True)
    for row in rows:
        if not (clip := footage / f"{row['video_id']}.mp4").exists():
            clip.symlink_to(videos.absolute() / clip.name)
        if row["transcript"]:
            with av.open(clip) as container:
                cue = Cue(0, container.duration / av.time_base, row["transcript"])
            clip.with_suffix(".vtt").write_text("\n\n".join(web_vtt(iter([cue]))), encoding="utf-8")


def ranks_in(index: Index, rows: Sequence[dict[str, str]], **options: object) -> np.ndarray:
    def rank(row: dict[str, str]) -> int:
        clips = dict.fromkeys(Path(hit.file).stem for hit in index.search(row["query"], 30, **options))
        return [*clips, row["video_id"]].index(row["video_id"]) if row["video_id"] in clips else 30

    return np.array([rank(row) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("videos", "queries", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--set", default="")
    options = parser.parse_args()
    rows, footage = read_tsv(options.queries), options.work / "footage"
    write_footage(rows, options.videos, footage)

    ranks = {}
    for backbone in ("siglip-base", "siglip2-base"):
        index = indexed(footage, options.work, f"index_text=false,index_backbone={backbone},{options.set}")
        ranks[f"{backbone}, pictures"] = ranks_in(index, rows, kinds=["picture"])
    by_weight = []
    for word_search.RARITY_WEIGHT in WEIGHTS:
        by_weight.append(ranks_in(index, rows))
        print(f"With a weight of {word_search.RARITY_WEIGHT}, R@1 is {100 * np.mean(by_weight[-1] == 0):.1f}")
    is_even = np.arange(len(rows)) % 2 == 0
    for_odd, for_even = (
        max(by_weight, key=lambda found: np.mean(found[half] == 0)) for half in (is_even, ~is_even)
    )
    ranks["siglip2-base, with speech, over two folds"] = np.where(is_even, for_even, for_odd)

    resamples = np.random.default_rng(0).integers(len(rows), size=(RESAMPLES, len(rows)))
    for name, found in ranks.items():
        gains = 100.0 * (found == 0) - 100.0 * (next(iter(ranks.values())) == 0)
        low, high = np.quantile(gains[resamples].mean(1), [0.025, 0.975])
        recalls = f"R@1 {100 * np.mean(found == 0):.1f}, R@5 {100 * np.mean(found < 5):.1f}"
        print(f"{name}: {recalls}; gain in R@1 {gains.mean():+.1f} ({low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    main()
