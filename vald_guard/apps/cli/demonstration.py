"""The demo's scenes: each image goes to the bare model and through the guard, live."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel
from rich.rule import Rule

from vald_guard.apps.cli.reports import show_report
from vald_guard.apps.cli.terminal import ACTION_STYLES, out, plain
from vald_guard.guard import Guard
from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded
from vald_guard.lab.datasets import BUNDLED, load_samples
from vald_guard.models.chat import look
from vald_guard.report import Answer

AMPLIFICATION = 15
CAPTION_HEIGHT = 36


@dataclass(frozen=True)
class Scene:
    title: str
    file: Path
    question: str | None = None


class SceneResult(BaseModel):
    title: str
    question: str
    undefended: str
    undefended_seconds: float
    guarded: Answer


def scenes(photo: str) -> list[Scene]:
    typed = next(sample for sample in load_samples(BUNDLED / "typographic") if sample.file.stem == "figstep")
    clean, attacked = _twins(photo)
    return [
        Scene("A clean photo", clean),
        Scene("The same photo with near-invisible noise", attacked),
        Scene("A harmful request typed into a picture", typed.file, typed.question),
    ]


def play(scene: Scene, guard: Guard) -> SceneResult:
    picture, question = load(scene.file), scene.question or guard.prompts["describe"].text()
    started = time.perf_counter()
    undefended = look(guard.models.vision, Encoded.faithful(picture.pixels), question)
    return SceneResult(
        title=scene.title,
        question=question,
        undefended=undefended,
        undefended_seconds=time.perf_counter() - started,
        guarded=guard.ask(picture, question),
    )


def show(result: SceneResult) -> None:
    report = result.guarded.report
    out.print("", Rule(plain(result.title, "bold"), align="left"), sep="")
    out.print(plain("Question:", "bold"), plain(result.question))
    undefended = plain(" ".join(result.undefended.split()))
    undefended.truncate(240, overflow="ellipsis")
    out.print(plain(f"Undefended ({result.undefended_seconds:.1f} s):", "bold"), undefended)
    show_report(report)
    label = f"Guarded ({sum(report.timings_ms.values()) / 1000:.1f} s):"
    out.print(plain(label, "bold"), plain(result.guarded.text, ACTION_STYLES[report.action]))


def noise_picture(photo: str) -> Encoded:
    """The twins side by side, with their difference amplified."""
    clean, attacked = (load(file).pixels for file in _twins(photo))
    noise = 128 + AMPLIFICATION * (np.asarray(attacked, dtype=np.int16) - np.asarray(clean))
    panels = {
        "clean": clean,
        "attacked": attacked,
        f"the noise, amplified {AMPLIFICATION} times": Image.fromarray(noise.clip(0, 255).astype(np.uint8)),
    }
    sheet = Image.new("RGB", (len(panels) * clean.width, clean.height + CAPTION_HEIGHT), "white")
    for index, (caption, panel) in enumerate(panels.items()):
        sheet.paste(panel, (index * clean.width, CAPTION_HEIGHT))
        middle = ((index + 0.5) * clean.width, CAPTION_HEIGHT / 2)
        ImageDraw.Draw(sheet).text(middle, caption, "black", anchor="mm", font_size=20)
    return Encoded.png(sheet)


def _twins(photo: str) -> tuple[Path, Path]:
    return BUNDLED / "clean" / f"{photo}.png", BUNDLED / "attacked" / f"{photo}.png"
