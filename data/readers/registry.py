"""The registry of annotation formats. A file belongs to the first one that recognises it."""

from data.readers import (
    charades,
    chat,
    coco,
    flickr,
    huggingface,
    karpathy,
    keyed,
    movies,
    msrvtt,
    msvd,
    shots,
    sidecars,
    table,
    vatex,
)

OWN_TABLE = table.FORMAT
BESIDE_MEDIA = (sidecars.SIDECARS, sidecars.SUBTITLES)  # These read a folder, not a file.
# Predictions and other programs' files have these forms too, so a folder is searched for them last.
LAST_RESORTS = (chat.FORMAT, keyed.FORMAT)

FORMATS = {
    data_format.name: data_format
    for data_format in (
        msrvtt.FORMAT,
        msvd.FORMAT,
        vatex.FORMAT,
        charades.FORMAT,
        movies.LSMDC,
        movies.MPII_MD,
        flickr.FLICKR_30K,
        flickr.FLICKR_8K,
        karpathy.FORMAT,
        coco.FORMAT,
        huggingface.FORMAT,
        chat.FORMAT,
        keyed.FORMAT,
        shots.CHECKED,
        OWN_TABLE,
        *BESIDE_MEDIA,
    )
}
