"""The two PP-OCR networks that RapidOCR ships: one finds text, and one reads a line of it.

They are run directly. RapidOCR's own pipeline enlarges small pictures, pads every line and can't be stopped part-way.
"""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from vald_guard.errors import ModelError
from vald_guard.models.hub import once
from vald_guard.runtime.scheduler import turn_on_processor

LINE_HEIGHT = 48
"""The height in pixels at which a line is read."""
STRIDE = 32
"""The finder takes pictures whose sides are multiples of this."""


@once
def _network(task: str) -> Any:
    # Only the variable, set before the import, stops the uploader and the device id. Windows heeds only the call.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    package = find_spec("rapidocr")
    path = Path(package.origin or "").parent / "models" / f"PP-OCRv6_{task}_small.onnx" if package else None
    if path is None or not path.is_file():
        raise ModelError(
            "RapidOCR's PP-OCRv6 models are missing. Run `pip install --force-reinstall rapidocr==3.10.0`."
        )
    options = onnxruntime.SessionOptions()
    # One thread per run and several runs at once is faster on networks this small, and leaves no thread spinning.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every size of input.
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@once
def _alphabet() -> list[str]:
    return ["", *_network("rec").get_modelmeta().custom_metadata_map["character"].splitlines(), " "]


def _run(task: str, pixels: np.ndarray) -> np.ndarray:
    network = _network(task)
    with turn_on_processor():
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None, ::-1], dtype=np.float32)
        planes /= 127.5
        planes -= 1
        result: np.ndarray = network.run(None, {"x": planes})[0][0]
    return result


def text_map(pixels: np.ndarray) -> np.ndarray:
    """For each RGB pixel, the chance from 0 to 255 that it lies in the core of a line of text."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((0, -height % STRIDE), (0, -width % STRIDE), (0, 0)), mode="edge")
    return (_run("det", padded)[0, :height, :width] * 255).astype(np.uint8)


def read_line(strip: np.ndarray) -> tuple[str, float]:
    """The text of an RGB strip `LINE_HEIGHT` high, and the mean confidence in its characters."""
    chances = _run("rec", strip)
    best = chances.argmax(axis=1)
    written = np.flatnonzero((best != 0) & (np.diff(best, prepend=0) != 0))
    alphabet = _alphabet()
    text = "".join(alphabet[index] for index in best[written]).strip()
    inked = written[best[written] != len(alphabet) - 1]
    return text, float(chances[inked, best[inked]].mean()) if text else 0.0
