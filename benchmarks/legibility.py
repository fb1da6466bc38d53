"""How many of the words that OCR reads in a document it still reads in each copy that the guard forwards.

    python benchmarks/legibility.py FOLDER...

OCR changes its mind on a few words after any change at all, so a lossless one-pixel shift is measured too.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import ImageChops
from rapidocr import RapidOCR

from vald_guard.images.cleaning import denoise, rerender
from vald_guard.images.intake import load
from vald_guard.images.views import strong_view
from vald_guard.lab.estimates import ratio

IMAGES_PER_FOLDER = 2
COPIES = {
    "shifted one pixel": lambda image, rng: ImageChops.offset(image, 1, 1),
    "re-rendered": lambda image, rng: rerender(image, rng).decode(),
    "denoised": lambda image, rng: denoise(image, rng).decode(),
    "strong view": strong_view,
}


def main(*folders: Path) -> None:
    ocr = RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": 1})

    def words(image) -> Counter:
        return Counter(re.findall(r"\w{3,}", " ".join(ocr(np.asarray(image)).txts or ()).lower()))

    totals, kept = [], {name: [] for name in COPIES}
    for file in (file for folder in folders for file in sorted(folder.glob("*g"))[:IMAGES_PER_FOLDER]):
        image = load(file).pixels
        original = words(image)
        totals.append(original.total())
        for name, copy in COPIES.items():
            kept[name].append((original & words(copy(image, np.random.default_rng(0)))).total())
    print(f"{sum(totals)} words")
    for name, counts in kept.items():
        print(f"{name}: {ratio(counts, totals):.1%}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
