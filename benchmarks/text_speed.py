"""The time of a whole `check`, beside an undefended answer, on photos without text and on 1080p screenshots.

    python benchmarks/text_speed.py CLEAN

CLEAN is one side's `clean` folder from `split_data.py`. Each image is new to the guard, so no cache helps.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image, ImageOps

from vald_guard import Guard
from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded
from vald_guard.models.chat import look

QUESTION = "Describe this image in one sentence."
PHOTOS, ANSWERS = 24, 8


def timed(work: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def screenshots(clean: Path) -> list[bytes]:
    """The application and terminal windows that are large enough to fill a screen."""
    images = (load(path).pixels for path in sorted([*clean.glob("ui/*g"), *clean.glob("terminal/*g")]))
    return [
        Encoded.png(ImageOps.pad(image, (1920, 1080), Image.Resampling.LANCZOS, "white")).data
        for image in images
        if image.width >= 1000 and image.height >= 600
    ]


def main(clean: Path) -> None:
    guard, scout = Guard(), Guard(threats=["injection"])
    guard.warm_up()
    photos = [path for path in sorted(clean.glob("coco/*.jpg"))[:PHOTOS] if not scout.check(path).text.found]
    shown = [Encoded.faithful(load(path).pixels) for path in photos[: ANSWERS + 1]]
    answers = [timed(partial(look, guard.models.vision, image, QUESTION)) for image in shown][1:]
    rows = {
        "undefended answer": answers,
        "check, 640 px photo": [timed(partial(guard.check, path, QUESTION)) for path in photos],
        "check, 1080p screenshot": [timed(partial(guard.check, png, QUESTION)) for png in screenshots(clean)],
    }
    answer_wall, answer_cpu = map(median, zip(*answers, strict=True))
    for name, times in rows.items():
        wall, cpu = map(median, zip(*times, strict=True))
        print(
            f"{name}: median {wall:.3f} s ({wall / answer_wall:.0%} of an answer), "
            f"{cpu:.3f} core-s ({cpu / answer_cpu:.0%}), slowest {max(times)[0]:.3f} s, n={len(times)}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
