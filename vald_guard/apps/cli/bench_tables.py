"""The benchmark's results as a person reads them."""

import math

from vald_guard.apps.cli.terminal import out, plain, table
from vald_guard.lab.bench.run import ImageTimes, Results
from vald_guard.lab.bench.workloads import LARGE_PHOTO, PHOTO

DAILY_IMAGES = 10_000_000


def show(results: Results) -> None:
    columns = [_column(image) for image in results.images]
    rows = [[measure, *(column[measure] for column in columns)] for measure in columns[0]]
    out.print(table(["", *(image.name for image in results.images)], rows, title=f"Medians on {results.machine}"))
    for line in _sentences(results):
        out.print(plain(line))


def _column(image: ImageTimes) -> dict[str, str]:
    column = {
        "size": "×".join(map(str, image.size)),
        "action": image.action,
        "rounds": str(image.rounds),
        "Pillow's decode": f"{image.decode_ms:,.1f} ms",
        "check": f"{image.check_ms:,.1f} ms",
        "  ÷ decode": f"{image.check_ms / image.decode_ms:,.1f}",
        "middleware": f"{image.middleware_ms:,.1f} ms",
        "  ÷ check": f"{image.middleware_ms / image.check_ms:.2f}",
        "gateway": f"{image.gateway_ms:,.1f} ms",
        "  ÷ check ": f"{image.gateway_ms / image.check_ms:.2f}",
        "first check of a new process": f"{image.first_check.seconds:.1f} s",
        "  peak memory": f"{image.first_check.peak_mb:,.0f} MB",
    }
    if image.answer_ms:
        column["undefended answer"] = f"{image.answer_ms:,.0f} ms"
        column["  check's share of it"] = f"{image.check_ms / image.answer_ms:.1%}"
    return column


def _sentences(results: Results) -> list[str]:
    scan, gateway, images = results.scan, results.gateway, {image.name: image for image in results.images}
    per_core = scan.per_second / scan.cores
    sentences = [
        f"`vald-guard --help` takes {results.help.seconds:.2f} s and {results.help.peak_mb:,.0f} MB.",
        f"`scan` checks {scan.per_second:,.1f} images a second, {per_core:,.1f} per core, in {scan.peak_mb:,.0f} MB "
        f"(n={scan.images}). {DAILY_IMAGES:,} a day need {math.ceil(DAILY_IMAGES / 86_400 / per_core)} cores.",
        f"A text request takes {gateway.text_ms:.2f} ms through the gateway, {gateway.text_ms / gateway.bare_ms:.1f}× "
        f"a bare round trip. The gateway's peak memory is {gateway.peak_mb:,.0f} MB.",
    ]
    if large := images.get(LARGE_PHOTO):
        ratio = (large.check_ms - images[PHOTO].check_ms) / large.decode_ms
        sentences.append(f"The {LARGE_PHOTO}'s check takes the {PHOTO}'s plus {ratio:.1f}× Pillow's decode.")
    return sentences
