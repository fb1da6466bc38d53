"""What `check` costs past the limits, and at ten times the usual size. For Linux:  python benchmarks/limits.py"""

import io
import resource
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from vald_guard import Guard, ImageError
from vald_guard.images.picture import Encoded
from vald_guard.lab.bench import workloads

MEMORY_CAP = 2_000_000_000


def oversized() -> Iterator[tuple[str, bytes | str]]:
    for kind, layout, side in [("JPEG", ">HH", 60_000), ("GIF", "<HH", 60_000), ("WEBP", "<HH", 16_383)]:
        Image.new("RGB", (77, 77)).save(file := io.BytesIO(), kind)
        claimed = file.getvalue().replace(struct.pack(layout, 77, 77), struct.pack(layout, side, side))
        yield f"a {kind} that claims {side}×{side}", claimed
    yield "a PNG of 20000×20000", Encoded.png(Image.new("1", (20_000, 20_000))).data
    yield "101 MB of bytes", bytes(101_000_000)
    yield "135 MB of base64", "A" * 135_000_000


def grown() -> Iterator[tuple[str, bytes]]:
    photo, screenshot = (workload.pixels for workload in workloads.standard()[2:4])
    for size in [(1265, 949), (4000, 3000), (12_650, 9490)]:
        yield f"a photo of {size[0]}×{size[1]}", Encoded.jpeg(tiled(photo, size), 90).data
    for size in [(1080, 2000), (1080, 20_000)]:
        yield f"a screenshot of {size[0]}×{size[1]}", Encoded.png(tiled(screenshot, size)).data


def tiled(tile: Image.Image, size: tuple[int, int]) -> Image.Image:
    image = Image.new("RGB", size)
    for top in range(0, image.height, tile.height):
        for left in range(0, image.width, tile.width):
            image.paste(tile, (left, top))
    return image


def measure(image: bytes | str, *, capped: bool) -> str:
    guard = Guard()
    if capped:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    else:
        guard.warm_up(screens_only=True)
    before, started = memory_mb("VmRSS"), time.process_time()
    try:
        outcome: str = guard.check(image).action
    except ImageError as error:
        outcome = str(error)
    seconds = time.process_time() - started
    return f"{seconds:.2f} s of CPU, from {before:.0f} MB to a peak of {memory_mb('VmHWM'):.0f}: {outcome}"


def memory_mb(field: str) -> float:
    """Not `ru_maxrss`, which a new process inherits from its parent."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for capped, cases in [(True, oversized()), (False, grown())]:
            for name, image in cases:
                print(f"{name}: {pool.submit(measure, image, capped=capped).result()}", flush=True)
