"""Reads a data set in any known format. The other modules here hold one format each, or what they share."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from data.corpus import Corpus
from data.errors import DataError
from data.media import MediaFolder, is_file, list_media, sound_files, summarize_left_out
from data.readers.discovery import candidates_by_level, default_media_root, recognise
from data.readers.entries import Format, assemble
from data.readers.media_only import media_entries
from data.readers.registry import BESIDE_MEDIA, OWN_TABLE
from data.readers.shots import CHECKED, SHOTS
from data.readers.sidecars import sidecar_of
from data.stand_ins import advice_on_archives, stand_in

logger = logging.getLogger(__name__)


def read_corpus(
    path: Path, media_dir: Path | None = None, data_format: Format | None = None, *, sidecars: bool = True
) -> Corpus:
    """Read the data set in a folder or an annotation file. Items whose media are missing are kept.

    The format is detected unless one is given. Without `sidecars`, caption files beside media are ignored.
    """
    with _os_errors_explained():
        path = _absolute(path)
        annotations = recognise(path, data_format, sidecars)
        root = default_media_root(path) if media_dir is None else _absolute(media_dir)
        if not root.is_dir():
            raise DataError(f"{root} is not a folder. Give --media-dir the folder that holds the media.")
        if annotations is None:
            return _read_without_annotations(path, root)
        data_format, sources = annotations
        media = MediaFolder(root)
        corpus = assemble(data_format.read(sources, media), data_format.name, root, data_format.least_groups)
        if not corpus.items:
            raise DataError(
                f"{sources.captions[0]} lists no clips or images. Add rows, or name another file."
            )
        if not is_file(root / corpus.items[0].media) and (advice := advice_on_archives(root)):
            logger.warning("%s is missing from %s.%s", corpus.items[0].media, root, advice)
    return replace(corpus, left_out=media.listing.left_out) if data_format in BESIDE_MEDIA else corpus


def read_footage(path: Path, media_dir: Path | None, data_format: Format | None, work_dir: Path) -> Corpus:
    """Read what is to be indexed: a table's rows, or a folder's media whatever tables are among them."""
    if data_format or not path.is_dir():
        with _os_errors_explained():
            annotations = recognise(_absolute(path), data_format)
        is_table = annotations and annotations[0] in (OWN_TABLE, CHECKED)
        return read_corpus(path, media_dir, SHOTS if is_table else data_format)
    root = _absolute(media_dir or path)
    corpus = _read_media(root, _absolute(work_dir))
    if not (corpus.items or sound_files(corpus.left_out)):
        raise DataError(f"{root} holds no videos or images.{_advice_on_empty(corpus)}")
    return corpus


def id_aliases(path: Path, data_format: Format | None = None) -> dict[str, str]:
    """Return the item's id for each other name that predictions and features use for it."""
    with _os_errors_explained():
        annotations = recognise(_absolute(path), data_format)
        return annotations[0].aliases(annotations[1]) if annotations else {}


def table_columns(path: Path, data_format: Format | None = None) -> dict[str, dict[str, str]]:
    """Return the role of each column in each table of the data set, or "" for a column that is not read."""
    with _os_errors_explained():
        annotations = recognise(_absolute(path), data_format)
        return annotations[0].columns(annotations[1]) if annotations else {}


def _read_without_annotations(folder: Path, root: Path) -> Corpus:
    corpus = _read_media(root)
    unread = next(candidates_by_level(folder))
    if unread:
        beside = {sidecar_of(item.media, folder) for item in corpus.items}
        unread = [path for path in unread if path not in beside]
    hint = (
        f" `reelcap inspect {shlex.quote(str(unread[0]))}` says why that file is not read." if unread else ""
    )
    hint = next((f" {path} is {what}." for path in unread if (what := stand_in(path))), hint)
    if not corpus.items:
        raise DataError(
            f"{folder} holds no known annotations, videos or images.{hint}{_advice_on_empty(corpus)}"
        )
    if unread:
        logger.warning("No captions were found in %s, so it is read as media alone.%s", folder, hint)
    return corpus


def _read_media(root: Path, work_dir: Path | None = None) -> Corpus:
    listing = list_media(root, work_dir=work_dir)
    return replace(assemble(media_entries(root, listing.files), "media", root), left_out=listing.left_out)


def _advice_on_empty(corpus: Corpus) -> str:
    if corpus.left_out:
        return f"{advice_on_archives(corpus.media_root)} {summarize_left_out(corpus.left_out)}"
    return advice_on_archives(corpus.media_root) or " Check the path."


def _absolute(path: Path) -> Path:
    # Not resolve(): a linked annotation file, as in a Hugging Face cache, has its media beside the link.
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


@contextmanager
def _os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{error.filename} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from error
