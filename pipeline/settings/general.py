"""The settings of a run that are not specific to a captioner."""

from dataclasses import dataclass

from models.captioners.spec import setting

DEVICE_FORM = (r"auto|(cpu|mps|cuda)(:[0-9]+)?", "Write auto, cpu, mps, cuda or cuda:1.")
# The settings that change results. The others change only how the work is done.
RESULT_SETTINGS = ("decoder", "precision", "min_count", "svo", "java", "grounding", "demo_clips")


@dataclass(frozen=True, kw_only=True)
class General:
    decoder: str = setting(
        "pyav", "Video decoder: pyav or decord; the other is the fallback", choices=("pyav", "decord")
    )
    precision: str = setting(
        "float32",
        "Precision of feature extraction: float32, float16, bfloat16, or int8, in which vlm writes too",
        choices=("float32", "float16", "bfloat16", "int8"),
    )
    min_count: int = setting(0, "Minimum count of a vocabulary word; 0 chooses it to suit the corpus")
    svo: str = setting("rules", "Subject-verb-object extractor: rules or spacy", choices=("rules", "spacy"))
    java: bool = setting(True, "Score with Java if it is installed; METEOR needs it")
    grounding: bool = setting(False, "Score how well the frames support each caption, by SigLIP")
    demo_clips: int = setting(320, "Number of clips in the demo data set", least=10, most=1_000_000)

    device: str = setting("auto", "Device to compute on: auto, cpu, mps, cuda or cuda:1", form=DEVICE_FORM)
    engine: str = setting(
        "auto",
        "Engine that runs pretrained networks on a CPU: auto, torch or onnx",
        choices=("auto", "torch", "onnx"),
    )
    processes: int = setting(0, "Extraction processes on this machine; 0 means one per GPU", most=1024)
    decoders: int = setting(0, "Decoding processes; 0 chooses by the cores and the device", most=1024)
    decode_timeout: float = setting(60.0, "Seconds to decode a short video; longer ones get more", least=0.1)
    max_failures: float = setting(0.05, "Fraction of the media that may fail to decode", most=1)
    extraction_batch: int = setting(0, "Frames or clips per forward pass; 0 chooses by device", most=100_000)
    shard_size: int = setting(64, "Items per shard of a cache", least=1, most=100_000)
    scratch_gb: float = setting(4.0, "Disk space in GB for frames that are decoded ahead of extraction")
    cache_gb: float = setting(2.0, "Memory in GB for caching features during training")
    checkpoint_minutes: float = setting(10.0, "Minutes between checkpoints; each epoch also ends with one")
