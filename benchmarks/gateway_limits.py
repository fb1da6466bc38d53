"""A photo's time, and the memory of the gateway with its workers, beside four costly requests at once.

python benchmarks/gateway_limits.py PHOTOS [KIND...]
"""

import base64
import io
import json
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from PIL import Image, ImageDraw

from vald_guard.images.pdf_writing import CheckedPage, write_pdf
from vald_guard.images.picture import Encoded
from vald_guard.images.sources import Limits
from vald_guard.lab.bench.gateway import chat_body, gateway
from vald_guard.lab.bench.workloads import from_file
from vald_guard.testing import image_block

PHOTOS, SECONDS = 15, 25
WORDS = "the harbour opens at nine and ferries leave from the north quay every twenty minutes in summer".split()


def saved(image: Image.Image, kind: str = "PNG", **options: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def prose(size: tuple[int, int], seed: int) -> Image.Image:
    image, rng = Image.new("RGB", size, "white"), np.random.default_rng(seed)
    for top in range(60, size[1] - 60, 34):
        ImageDraw.Draw(image).text((60, top), " ".join(rng.choice(WORDS, size[0] // 75)), "black", font_size=22)
    return image


def long_pdf(seed: int) -> bytes:
    pages = (prose((1240, 1754), 100 * seed + number).convert("L") for number in range(100))
    return write_pdf([CheckedPage(Encoded.jpeg(page, 50), page.size, []) for page in pages]).data


def scribble(seed: int) -> bytes:
    tile, rng = Image.new("1", (120, 28), 1), np.random.default_rng(seed)
    for left, top in ((left, top) for left in range(4, 84, 7) for top in (2, 16)):
        ImageDraw.Draw(tile).line(np.add(rng.integers(0, 9, (3, 2)), (left, top)).ravel().tolist(), 0)
    return saved(Image.fromarray(np.tile(np.asarray(tile), (100, 7))))


def nested_forms(seed: int) -> bytes:
    """Each of eight forms draws the next ten times."""
    forms = [
        f"<</Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</F {5 + level} 0 R>>>>/Length 60>>stream\n"
        f"{'/F Do ' * 10 if level < 8 else '0 0 1 1 re f'.ljust(60)}\nendstream"
        for level in range(9)
    ]
    page = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Resources<</XObject<</F 5 0 R>>>>/Contents 4 0 R>>"
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Count 1/Kids[3 0 R]>>", page, *forms]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.7\n%{seed}\n{body}trailer<</Root 1 0 R>>".encode()


def huge_png(seed: int, side: int = 15_800) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    packer, row = zlib.compressobj(1), b"\0" + bytes([seed, 90, 200]) * side
    rows = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = side.to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def noise(seed: int, side: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8))


def upload(file: bytes) -> bytes:
    data = f"data:application/octet-stream;base64,{base64.b64encode(file).decode()}"
    return chat_body([{"type": "file", "file": {"file_data": data, "filename": "upload"}}])


KINDS = {
    "100-page PDFs": lambda seed: upload(long_pdf(seed)),
    "scribble": lambda seed: upload(scribble(seed)),
    "nested forms": lambda seed: upload(nested_forms(seed)),
    "249-megapixel PNGs": lambda seed: upload(huge_png(seed)),
    "64-megapixel screenshots": lambda seed: upload(saved(prose((1280, 50_000), seed), compress_level=1)),
    "99 MB files": lambda seed: upload(saved(noise(seed, 5740), compress_level=0)),
    "a million messages": lambda seed: json.dumps({"messages": [{}] * 1_000_000}).encode(),
    "80 MB of wide text": lambda seed: chat_body("😀" + "a" * 80_000_000),
}


def main(folder: Path, *kinds: str) -> None:
    photos = cycle([from_file(path, Limits()).files() for path in sorted(folder.glob("*.jpg"))[:PHOTOS]])
    with gateway([]) as proxy:

        def photo_times() -> list[float]:
            times = []
            for _ in range(PHOTOS):
                file, started = next(next(photos)), time.perf_counter()
                proxy.chat(chat_body([image_block(file.data, file.mime_type)]))
                times.append(time.perf_counter() - started)
            return times

        def keep_sending(body: bytes, end: float) -> set[str]:
            outcomes = set()
            while (left := end - time.monotonic()) > 0:
                try:
                    reply = proxy.client.post(f"{proxy.url}/chat/completions", content=body, timeout=left)
                    outcomes.add(reply.headers["x-vald-guard-action"] if reply.is_success else str(reply.status_code))
                    time.sleep(0.5)
                except httpx.TimeoutException:
                    outcomes.add("still running")
                except httpx.TransportError:
                    outcomes.add("cut off")
            return outcomes

        photo_times()
        idle = photo_times()
        print(f"idle: {1000 * median(idle):.0f} ms, {proxy.process.peak_mb:.0f} MB")
        for kind in kinds or KINDS:
            bodies = [KINDS[kind](seed) for seed in range(4)]
            proxy.process.peak_mb = 0
            with ThreadPoolExecutor(4) as pool:
                sent = pool.map(keep_sending, bodies, [time.monotonic() + SECONDS] * 4)
                time.sleep(2)
                ratios = [busy / alone for busy, alone in zip(photo_times(), idle, strict=True)]
                outcomes = sorted(set().union(*sent))
            print(
                f"{kind}: a photo takes {median(ratios):.1f}× (at most {max(ratios):.1f}×); "
                f"peak {proxy.process.peak_mb:.0f} MB; they got {', '.join(outcomes)}",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
