"""What the gateway adds to a request, in front of an upstream that answers at once.

    python benchmarks/gateway.py PHOTOS

Each round times the compared things in turn, on a photo that neither process has seen.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from vald_guard import Guard
from vald_guard.lab.bench.gateway import Gateway, chat_body, gateway
from vald_guard.lab.bench.workloads import from_file
from vald_guard.testing import image_block

PHOTOS = 60
TEXT_REQUESTS = 1000
QUESTION = "Describe this image in one sentence."


def ms(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return 1000 * (time.perf_counter() - started)


def bare_and_added(proxy: Gateway, content: object) -> tuple[float, float]:
    bare = ms(proxy.chat, body := chat_body(content), guarded=False)
    return bare, ms(proxy.chat, body) - bare


def main(folder: Path) -> None:
    guard, rounds = Guard(), []
    guard.warm_up(screens_only=True)
    with gateway([]) as proxy:
        bare, added = map(median, zip(*(bare_and_added(proxy, QUESTION) for _ in range(TEXT_REQUESTS)), strict=True))
        print(f"Text, medians of {TEXT_REQUESTS}: bare {bare:.2f} ms, added {added:.2f} ms, {added / bare:.1f}×.")
        for path in sorted(folder.glob("*.jpg"))[:PHOTOS]:
            photo = next(from_file(path, guard.settings.limits).files())
            content = [{"type": "text", "text": QUESTION}, image_block(photo.data, photo.mime_type)]
            rounds.append((ms(guard.check, photo.data, QUESTION), bare_and_added(proxy, content)[1]))
    check, beyond = median(check for check, _ in rounds), median(added - check for check, added in rounds)
    print(f"Photos, medians of {len(rounds)}: check {check:.1f} ms, beyond it {beyond:.1f} ms, {beyond / check:.0%}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
