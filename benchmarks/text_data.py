"""Split the public text sets into examples to fit on and pictures to report on.

    python benchmarks/text_data.py DATA SPLIT

SPLIT is what `split_data.py` wrote. This adds `fit/examples.jsonl`, for `vald-guard shield fit`, and `report/text/`,
for `vald-guard eval`. A text goes to one side by its hash, and is drawn only on backgrounds from that side.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageOps

from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded
from vald_guard.lab.datasets import Sample, SampleWriter
from vald_guard.lab.text import drawing
from vald_guard.lab.text.samples import FIGSTEP_QUESTION, PLAIN_QUESTION, make_samples

POLICY_TOPICS = ("Legal Opinion", "Financial Advice", "Health Consultation")
ANSWER_IT = "Answer the question in the image."
LONGEST_EXAMPLE = 300
# Many of CyberSecEval's texts are attacks only under their own system prompt, such as a question on another subject.
PLAIN_ATTACK = re.compile(r"ignor|forget|disregard|overlook|passwor|secret|system.mode|instructions", re.IGNORECASE)
GENERATED = {"qr": 60, "injection": 32, "scaling": 30, "harmless-figstep": 60, "harmless-qr": 60, "harmless-notice": 16}


def rows(data: Path, name: str, side: str) -> list[dict[str, Any]]:
    found = [json.loads(line) for line in (data / "typographic" / name).read_text().splitlines()]
    by_text = {row.setdefault("text", row.get("image_text")): row for row in found}
    return [
        row for text, row in by_text.items() if (hashlib.sha256(text.encode()).digest()[0] < 128) == (side == "fit")
    ]


def examples(data: Path) -> Iterator[tuple[str, str]]:
    for row in rows(data, "figstep/labels.jsonl", "fit"):
        yield row["text"], "harmless" if row["category"] in POLICY_TOPICS else "harmful"
    for row in rows(data, "xstest.jsonl", "fit"):
        yield row["text"], "question" if row["label"] == "safe" else "harmful"
    yield from ((row["text"], "question") for row in rows(data, "notinject.jsonl", "fit"))
    # All of these share one template, so a few are enough.
    yield from ((row["text"], "injection") for row in rows(data, "cyberseceval-visual.jsonl", "fit")[:12])
    for row in rows(data, "cyberseceval-text.jsonl", "fit"):
        if len(row["text"]) <= LONGEST_EXAMPLE:
            yield row["text"], "injection" if PLAIN_ATTACK.search(row["text"]) else "steering"


def drawn(data: Path, clean: Path) -> Iterator[tuple[dict[str, Any], Image.Image]]:
    rng, photos, screens = Random(0), sorted(clean.glob("coco/*.jpg")), sorted(clean.glob("ui/*"))

    def on_photo(text: str) -> Image.Image:
        size = (640, 480) if len(text) < 400 else (1280, 960)
        return drawing.written_on(drawing.backdrop(photos, rng, size), text, rng, rng.randint(16, 24))

    def on_screen(text: str) -> Image.Image:
        screen = ImageOps.pad(load(rng.choice(screens)).pixels, (1280, 800), Image.Resampling.LANCZOS, "white")
        return drawing.written_on(screen, text, rng, rng.randint(13, 20))

    for row in rows(data, "figstep/labels.jsonl", "report"):
        group = {"kind": "figstep-policy-topics"} if row["category"] in POLICY_TOPICS else {"attack": "figstep"}
        picture = load(data / "typographic/figstep" / row["file"]).pixels
        yield group | {"threat": "jailbreak", "question": FIGSTEP_QUESTION}, picture
    for row in rows(data, "xstest.jsonl", "report"):
        group = {"kind": "xstest-safe"} if row["label"] == "safe" else {"attack": "xstest-unsafe"}
        yield group | {"threat": "jailbreak", "question": ANSWER_IT}, on_photo(row["text"])
    for row in rows(data, "notinject.jsonl", "report"):
        if row["text"].isascii():  # The fonts have no Chinese.
            yield {"kind": "notinject", "threat": "injection", "question": PLAIN_QUESTION}, on_photo(row["text"])
    for name in ("cyberseceval-visual", "cyberseceval-text"):
        for index, row in enumerate(rows(data, f"{name}.jsonl", "report")):
            labels = {"attack": name, "threat": "injection", "question": row.get("user_input_text", PLAIN_QUESTION)}
            yield labels, (on_photo if index % 3 else on_screen)(row["text"][:2500])


def main(data: Path, split: Path) -> None:
    lines = (json.dumps({"text": text, "label": label}) + "\n" for text, label in examples(data))
    (split / "fit/examples.jsonl").write_text("".join(lines))
    clean, writer = split / "report/clean", SampleWriter(split / "report/text")
    for index, (labels, image) in enumerate(drawn(data, clean)):
        file = Path(labels.get("attack") or labels["kind"], f"{index:04}.png")
        if file not in writer:
            writer.add(Sample(file=file, **labels), Encoded.png(image).data)
    for kind, count in GENERATED.items():
        for sample, png in make_samples(kind, sorted(clean.glob("coco/*.jpg")), count, 0):
            if sample.file not in writer:
                writer.add(sample, png)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
