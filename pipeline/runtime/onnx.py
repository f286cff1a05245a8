"""Opens ONNX Runtime sessions, without importing torch."""

import os
from pathlib import Path
from typing import Any


def disable_telemetry() -> None:
    """Call this before ONNX Runtime is imported, whether by reelcap or by a library."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def open_session(network: Path, threads: int = 1) -> Any:
    disable_telemetry()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Other work follows each run.
    return onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
