"""Searches an index by words or by an example."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from data.names import printable_name
from models.errors import suggest
from pipeline.grounding.text_encoder import MAX_CHARACTERS
from pipeline.retrieval.database import BELOW, Database
from pipeline.retrieval.opened import OpenedIndex
from pipeline.retrieval.passages import KINDS, NAME, PICTURE, SPEECH, WORD_KINDS
from pipeline.retrieval.picture_search import GOOD_EXAMPLE_SCORE, Pictures, PictureScores, least_good_score
from pipeline.retrieval.shots import IndexedShot
from pipeline.retrieval.terms import Query, stems_of
from pipeline.retrieval.vectors import best_rows
from pipeline.retrieval.word_search import WordMatch, find_words
from pipeline.runtime.errors import PipelineError

CANDIDATES = 1000  # This many of the best shots are scored again by their frames.
PASSAGES = 200  # This many of the best passages of each kind are read.
# A file's name scores in full for its best shot and by this share for the rest, so that other files show too.
OTHER_SHOTS_OF_NAME = 0.8
FURTHER_KINDS = 0.25  # A shot's best kind of words counts in full, and its others for this share.


@dataclass(frozen=True)
class Hit:
    file: str  # The path is relative to `root`, or absolute for a file outside it.
    start: float  # For spoken words, this is when they start.
    end: float
    score: float
    caption: str | None
    id: str
    root: str
    matched: list[str]  # These are kinds, the one that counted most first.
    words: dict[str, str]  # For each of those kinds but the picture, these are the words that were found.
    weak: bool  # Whether it is only one of the nearest, and probably not what was asked for.
    offline: bool  # Whether the file is not where it was indexed, as on a disk that is not mounted.

    @property
    def path(self) -> Path:
        return Path(self.root, self.file)


WordMatches = dict[
    int, dict[str, tuple[float, WordMatch]]
]  # Each row's best match of each kind, with its score.


class Index:
    def __init__(self, work_dir: Path) -> None:
        self.opened = OpenedIndex(work_dir)

    @property
    def database(self) -> Database:
        return self.opened.database

    @property
    def root(self) -> Path:
        """The indexed folder, if there is only one."""
        root, *others = dict.fromkeys(folder.root for folder in self.opened.folders)
        if others:
            raise PipelineError("This index has several folders. Use each hit's own `root`, or its `path`.")
        return Path(root)

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.opened)

    def search(
        self,
        query: str | Path | IndexedShot,
        top: int = 10,
        *,
        kinds: Collection[str] = KINDS,
        under: Path | str | None = None,
        after: date | None = None,
        before: date | None = None,
    ) -> list[Hit]:
        """Return the best shots for some words, for the Path of an example image or clip, or for a shot.

        Only shots in the folder `under` count, and only those recorded from `after` on and before `before`.
        """
        if top < 1:
            raise PipelineError(f"top must be 1 or more, not {top}.")
        if unknown := [kind for kind in kinds if kind not in KINDS]:
            raise PipelineError(f"There is no '{unknown[0]}' to search in. {suggest(unknown[0], KINDS)}")
        is_allowed = self._allowed(under, after, before)
        if isinstance(query, IndexedShot):
            [row] = self.database.numbers("row", "shots WHERE id = ?", query.id)
            is_allowed[row] = False
            return self._hits(self.pictures.by_shot(row), GOOD_EXAMPLE_SCORE, {}, is_allowed, top)
        if isinstance(query, Path):
            if PICTURE not in kinds:
                raise PipelineError(
                    f"{query} is an example, which is compared with pictures. Leave out --in."
                )
            return self._hits(self.pictures.by_example(query), GOOD_EXAMPLE_SCORE, {}, is_allowed, top)

        text = query.encode(errors="replace").decode()  # A shell may pass bytes that are not UTF-8.
        if len(text) > MAX_CHARACTERS:
            raise PipelineError(f"The query has {len(text):,} characters. Use at most {MAX_CHARACTERS:,}.")
        if not (parsed := Query.parse(text)).terms:
            raise PipelineError(f"The query {query!r} has no words. Describe the shot, or name an image.")
        no_pictures = PictureScores(np.full(self.database.count, -np.inf, np.float32), lambda row: 0)
        pictures = self.pictures.by_words(parsed.unquoted) if PICTURE in kinds else no_pictures
        prior = np.where(is_allowed, np.nan_to_num(pictures.rough, neginf=0), -np.inf)
        matches = self._word_matches(parsed, [kind for kind in WORD_KINDS if kind in kinds], prior, top)
        if parsed.phrases and matches:
            is_allowed = np.isin(np.arange(self.database.count), list(matches))
        least_good = np.inf if parsed.phrases else least_good_score(len(parsed.terms))
        return self._hits(pictures, least_good, matches, is_allowed, top)

    def has_name(self, name: str) -> bool:
        """Return whether the words of this name are in the path of an indexed file."""
        return len(self.database.passages_with(NAME, stems_of(Path(name).name))) > 0

    def _allowed(self, under: Path | str | None, after: date | None, before: date | None) -> np.ndarray:
        is_allowed = np.ones(self.database.count, bool)

        def rows_where(condition: str, *values: object) -> np.ndarray:
            meets = np.zeros(self.database.count, bool)
            meets[self.database.numbers("row", f"shots WHERE {condition}", *values)] = True
            return meets

        if under is not None:
            paths = map(printable_name, self._spellings(Path(under).expanduser()))
            is_allowed = np.any([rows_where(BELOW, path.rstrip("/")) for path in paths], axis=0)
            if not is_allowed.any():
                roots = ", ".join(folder.root for folder in self.opened.folders)
                raise PipelineError(f"No indexed file is under {under}. The index's folders are: {roots}.")
        if after:
            is_allowed &= rows_where("recorded >= ?", after.isoformat())
        if before:
            is_allowed &= rows_where("recorded < ?", before.isoformat())
        return is_allowed

    def _spellings(self, folder: Path) -> set[str]:
        """Return the paths by which the index may know a folder. A relative one may be below any root."""
        paths = {os.path.abspath(folder)}  # noqa: PTH100 (it keeps symbolic links)
        for root in (Path(indexed.root) for indexed in self.opened.folders):
            if folder.resolve().is_relative_to(root.resolve()):
                paths.add(str(root / folder.resolve().relative_to(root.resolve())))
            elif root.resolve().is_relative_to(folder.resolve()) or folder == Path(root.name):
                paths.add(str(root))
            elif not folder.exists():
                paths.add(str(root / folder))
        return paths

    def _word_matches(self, query: Query, kinds: Iterable[str], prior: np.ndarray, top: int) -> WordMatches:
        matches: WordMatches = defaultdict(dict)
        for kind in kinds:
            for match in find_words(self.database, kind, query, prior, max(PASSAGES, 2 * top)):
                # No more than `top` shots of one file can be hits.
                rows = match.rows.start + best_rows(prior[match.rows.start : match.rows.stop], top)
                for place, row in enumerate(rows[prior[rows] > -np.inf].tolist()):
                    score = match.score * (OTHER_SHOTS_OF_NAME if kind == NAME and place else 1)
                    if score > matches[row].get(kind, (0, match))[0]:
                        matches[row][kind] = score, match
        return matches

    def _hits(
        self,
        pictures: PictureScores,
        least_good: float,
        matches: WordMatches,
        is_allowed: np.ndarray,
        top: int,
    ) -> list[Hit]:
        rough = np.where(is_allowed, pictures.rough, -np.inf)
        nearest = best_rows(rough, max(2 * top, CANDIDATES))
        rows = sorted({*nearest[rough[nearest] > -np.inf].tolist(), *matches})
        by_picture = {row: pictures.exact(row) for row in rows if rough[row] > -np.inf}
        scores = np.array([by_picture.get(row, 0) + _word_score(matches.get(row, {})) for row in rows])
        ranked = [(rows[place], float(scores[place])) for place in best_rows(scores, len(rows))]
        best = self._each_copy_once(ranked, matches)[:top]
        return [
            self._hit(row, score, by_picture.get(row, -np.inf) >= least_good, matches.get(row, {}))
            for row, score in best
        ]

    @cached_property
    def _best_copies(self) -> dict[int, int]:
        """The row of the best copy, by the row of each duplicate."""
        source = "shots AS copy JOIN shots AS best ON best.id = copy.duplicate_of"
        pairs = self.database.numbers("copy.row || ',' || best.row", source)
        return dict(pairs.reshape(-1, 2).tolist())

    def _each_copy_once(
        self, ranked: list[tuple[int, float]], matches: WordMatches
    ) -> list[tuple[int, float]]:
        """Give the place of several copies to the best one, unless only another has the words."""
        groups: dict[tuple[int, str], list[tuple[int, float]]] = defaultdict(list)
        for row, score in ranked:
            # Episodes that share a still picture do not share what is said.
            spoken = matches.get(row, {}).get(SPEECH)
            words = spoken[1].words.casefold() if spoken and spoken[1].is_good else ""
            groups[self._best_copies.get(row, row), words].append((row, score))

        def merit(row: int) -> tuple[bool, bool]:
            return any(
                match.is_good for _, match in matches.get(row, {}).values()
            ), row not in self._best_copies

        return [(max((row for row, _ in group), key=merit), group[0][1]) for group in groups.values()]

    def _hit(
        self, row: int, score: float, is_good_picture: bool, matches: dict[str, tuple[float, WordMatch]]
    ) -> Hit:
        [shot] = self.database.shots("row = ?", row)
        found = {kind: matches[kind][1] for kind in sorted(matches, key=lambda kind: -matches[kind][0])}
        good = [kind for kind in found if found[kind].is_good]
        by_picture = [PICTURE] if is_good_picture or not found else []
        matched = [*good, *by_picture, *(kind for kind in found if kind not in good)]
        start, end = shot.start, shot.end
        if (SPEECH in good or matched[0] == SPEECH) and (times := found[SPEECH].times):
            start, end = times[0], max(end, times[1])
        return Hit(
            *(shot.file, start, end, round(score, 4), shot.caption, shot.id, shot.root, matched),
            words={kind: match.words for kind, match in found.items()},
            weak=not (good or is_good_picture),
            offline=shot.is_offline,
        )


def _word_score(matches: dict[str, tuple[float, WordMatch]]) -> float:
    best, *others = sorted((score for score, _ in matches.values()), reverse=True) or [0.0]
    return best + FURTHER_KINDS * sum(others)


def parse_date(text: str) -> date:
    """Parse a day or a time in ISO 8601. A year or a month stands for its first day."""
    try:
        is_partial = re.fullmatch(r"\d{4}(-\d\d)?", text)
        return datetime.fromisoformat(f"{text}-01-01"[:10] if is_partial else text).replace(tzinfo=None)
    except ValueError:
        raise PipelineError(f"'{text}' is not a date. Write it as in 2024-05-31, 2024-05 or 2024.") from None


def open_index(work_dir: Path | str = "work") -> Index:
    """Open the index that `reelcap index` left in a work folder. Keep it for many searches."""
    return Index(Path(work_dir).expanduser())
