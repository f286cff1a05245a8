"""Reads a data set in any known format. The other modules here hold one format each, or what they share."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data.corpus import Corpus
from data.errors import DataError
from data.media import MediaFolder, is_file
from data.readers.discovery import candidates_by_level, default_media_root, recognise
from data.readers.entries import Format, assemble, inspect_command
from data.readers.media_only import read_media_folder
from data.readers.sidecars import sidecar_of
from data.stand_ins import advice_on_archives, stand_in

logger = logging.getLogger(__name__)


def read_corpus(
    path: Path, media_dir: Path | None = None, data_format: Format | None = None, *, sidecars: bool = True
) -> Corpus:
    """The data set in a folder or an annotation file. Items whose media are absent are kept.

    The format is detected unless one is given. Without `sidecars`, a folder of those is media alone.
    """
    with _os_errors_explained():
        path = _absolute(path)
        found = recognise(path, data_format, sidecars)
        root = default_media_root(path) if media_dir is None else _absolute(media_dir)
        if not root.is_dir():
            raise DataError(f"{root} is not a folder. Give --media-dir the folder that holds the media.")
        if found is None:
            return _read_without_annotations(path, root)
        known, sources = found
        entries = list(known.read(sources, MediaFolder(root)))
        items = assemble(entries, path)
        if items and not is_file(root / items[0].media) and (advice := advice_on_archives(root)):
            logger.warning("%s lacks %s.%s", root, items[0].media, advice)
    if not items:
        raise DataError(f"{sources.captions[0]} lists no clips or images. Add rows, or name another file.")
    return Corpus(known.name, root, items, has_own_splits=any(entry.split for entry in entries))


def annotation_files(path: Path, data_format: Format | None = None) -> list[Path]:
    """The files that read_corpus reads; none for a folder of media alone."""
    with _os_errors_explained():
        found = recognise(_absolute(path), data_format)
    return [] if found is None else found[1].captions + found[1].companions


def id_aliases(path: Path, data_format: Format | None = None) -> dict[str, str]:
    """Other names that predictions and features use for the data set's items, each with the item's id."""
    with _os_errors_explained():
        found = recognise(_absolute(path), data_format)
        return {} if found is None else found[0].aliases(found[1])


def table_columns(path: Path, data_format: Format | None = None) -> dict[str, dict[str, str]]:
    """For each table of the data set, what each column is taken for; "" for one that is not read."""
    with _os_errors_explained():
        found = recognise(_absolute(path), data_format)
        return {} if found is None else found[0].columns(found[1])


def _read_without_annotations(folder: Path, root: Path) -> Corpus:
    items = assemble(read_media_folder(root), folder)
    unread = next(candidates_by_level(folder))
    if unread:
        beside = {sidecar_of(item.media, folder) for item in items}
        unread = [path for path in unread if path not in beside]
    hint = f" {inspect_command(unread[0])} says why that file is not read." if unread else ""
    hint = next((f" {path} is {what}." for path in unread if (what := stand_in(path))), hint)
    if not items:
        advice = advice_on_archives(folder) or " Check the path."
        raise DataError(f"{folder} holds no known annotations, videos or images.{advice}{hint}")
    if unread:
        logger.warning("No captions were found in %s, so it is read as media alone.%s", folder, hint)
    return Corpus("media", root, items)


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
