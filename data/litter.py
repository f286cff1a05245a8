"""Recognises what is left out of footage: thumbnails, caches, recycle bins and unsupported formats."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

EXPORT_FILE = ".reelcap-export.jsonl"  # It has a line for each file that was exported to its folder.
OUTPUT_MARKER = ".reelcap"  # Each output in a work folder has this file.

_APPLE_LIBRARY = r"([^/]*\.(fcpbundle|imovielibrary)|Final Cut (Events|Projects))(/[^/]+)*"
# Each pattern matches the end of a folder's path. A name that a person might choose, such as "Previews",
# counts only inside the folder of the program that writes it.
_FOLDERS = {
    "a recycle bin": (
        r"[#@]recycle|\$recycle\.bin|(?-i:RECYCLER|trashbox)|Network Trash Folder",
        rf"\.Trash(es|-\d+)?|\.recycle|{_APPLE_LIBRARY}/__Trash",
    ),
    "a NAS's thumbnails or previews": (r"@eaDir|\.?@__thumb|@Transcode|@SynoResource|\.wdmc",),
    "a NAS's snapshots": (r"[#~.]snapshots?|@Recently-Snapshot|@sharesnap",),
    "a system's own files": (
        r"System Volume Information|lost\+found|LOST\.DIR|__MACOSX|@tmp|(?-i:Temporary Items)|\.thumbnails",
    ),
    "a camera's thumbnails or proxies": (
        r"THMBNL|AVCHDTN|(M4ROOT|XDROOT|PXROOT)/SUB|(?-i:CONTENTS/(ICON|PROXY)|MISC/THM)",
    ),
    "an editing program's cache": (
        r"Adobe Premiere (Pro|Elements) ((Video|Audio) Previews|Preview Files|Auto-Save)|[^/]+\.PRV",
        r"(Adobe )?After Effects Disk Cache[^/]*|Media Cache( Files)?|Peak Files",
        r"CacheClip|OptimizedMedia|ProxyMedia",  # DaVinci Resolve
        rf"(?-i:Render Files)|[^/]+\.fcpcache|{_APPLE_LIBRARY}/(Transcoded Media|Analysis Files|__Temp)",
        r"Transcoded Media/(High Quality|Proxy) Media",
        r"Thumbnail (Media|Cache Files)|iMovie (Cache|Thumbnails)",
        r"Avid Attic|Avid MediaFiles/Proxy",  # The rest of Avid MediaFiles is often the only copy.
        r"(video|audio)thumbs|(\d{13}|kdenlive)/(preview|proxy)|BL_proxy",  # Kdenlive and Blender
        r"[^/]+\.(lrdata|lrcat-data)|CaptureOne/Cache",  # Lightroom and Capture One
        r"[^/]+\.(photos?library|aplibrary)/(resources|private|Thumbnails|Previews)",  # Apple Photos
    ),
}
_PATTERNS = {cause: re.compile(rf"/({'|'.join(ends)})\Z", re.I) for cause, ends in _FOLDERS.items()}
_COPIES_FOLDER = re.compile(r"prox(y|ies)|thumb(nail)?s", re.IGNORECASE)
_COPY_ENDING = re.compile(r"[ _.-]?(proxy|thumb(nail)?)\Z", re.IGNORECASE)

ONLY_SOUND = "it has only sound"
_SUFFIXES = {
    "it is a camera's thumbnail or proxy": "lrf lrv thm",
    ONLY_SOUND: "aac ac3 aif aifc aiff amr bwf caf flac m4a mka mp3 oga ogg opus wav wma",
    "raw photographs cannot be decoded; export it as JPEG": (
        "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq kdc mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf "
        "srw x3f"
    ),
    "this image format cannot be decoded; export it as JPEG or PNG": (
        "cin dds dpx exr hdr j2k jp2 jpf jpx jxl jxr pct pcx pict psb psd qoi svg tga wdp xcf"
    ),
    "this video format cannot be decoded; export it as H.264 in MP4": (
        "266 ari arx bik braw cine crm dav flc fli gxf h266 lxf mcraw mlv nev nsv r3d smk swf vvc yuv zraw"
    ),
}
SUFFIX_CAUSES = {f".{suffix}": cause for cause, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def litter_cause(folder: Path) -> str | None:
    """Return what the folder is, if its path shows that a device or a program keeps it for its own use."""
    path = os.path.abspath(folder).replace(os.sep, "/")  # noqa: PTH100
    return next((f"it is {cause}" for cause, pattern in _PATTERNS.items() if pattern.search(path)), None)


def is_copy(folder_name: str, stem: str, stems_above: Collection[str]) -> bool:
    """Return whether a file is a proxy or a thumbnail of one in the folder above.

    A user may keep the only copies in a folder called "Proxies", so that name is not enough. Kdenlive and
    Shotcut name a proxy after a hash of its original.
    """
    if not _COPIES_FOLDER.fullmatch(folder_name):
        return False
    return _COPY_ENDING.sub("", stem) in stems_above or bool(re.fullmatch("[0-9a-f]{32}", stem))


def exported_files(folder: Path) -> dict[str, dict[str, Any]]:
    """Return the latest record of each file that reelcap exported to the folder, by its relative path."""
    records = {}
    with suppress(FileNotFoundError):
        for line in (folder / EXPORT_FILE).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # A killed export may leave half a line.
                record = json.loads(line)
                records[str(record["file"])] = record
    return records
