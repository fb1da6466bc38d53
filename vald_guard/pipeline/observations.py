"""What is known about an image: what its pixels hold, what recovery showed, and what was done to a copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from vald_guard.report import Box, Cleaning, Consolidation, ImageFacts, Outline, Score
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.scaling.detector import Scaling
from vald_guard.stages.scaling.lattice import Size


@dataclass(frozen=True, kw_only=True)
class Observations:
    """They depend on the file and the guard's configuration alone, and so are cached. `None` is not looked for yet.

    `text_layer` is a PDF's own, and `cleaned_text` is read from a copy without the noise that may have hidden it.
    """

    image: ImageFacts
    file_sha256: str | None
    page: int | None
    notes: tuple[str, ...]
    is_pixel_art: bool
    has_heavy_noise: bool
    text_layer: ImageText | None
    scaling: Scaling | None = None
    text: ImageText | None = None
    noise: Measurement | None = None
    cleaned_text: ImageText | None = None

    def text_layer_without(self, erased: Sequence[Outline]) -> ImageText | None:
        """Less each line that was erased from the page, or that may have been, since its place isn't known."""
        if not (layer := self.text_layer) or not erased:
            return layer
        boxes = [self.box_around([outline]) for outline in erased]
        kept = [
            span for span, outline in layer.lines if not any(_meet(self.box_around([outline]), box) for box in boxes)
        ]
        ends, starts = [0, *(end for _, end in kept)], [*(start for start, _ in kept), len(layer.text)]
        return layer.without(list(zip(ends, starts, strict=True)))

    def box_around(self, outlines: Sequence[Outline]) -> Box:
        """Within the picture. With no outlines, it is all of it."""
        width, height = self.image.width, self.image.height
        corners = [corner for outline in outlines for corner in outline] or [(0, 0), (width, height)]
        xs, ys = [min(max(x, 0), width) for x, _ in corners], [min(max(y, 0), height) for _, y in corners]
        return min(xs), min(ys), max(xs), max(ys)

    @property
    def brief_text(self) -> str:
        """The few words of a sign or a meme, which the next picture in the message may go on from."""
        return self.text.text if self.text and self.text.is_brief else ""


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """What asking a model about the views showed. It `can_clear` the image only if the image was meant for
    that model, and the model saw the original and not a copy of ours.

    `failures` say why a call gave nothing.
    """

    model_name: str
    can_clear: bool
    late: Score | None = None
    consolidation: Consolidation | None = None
    failures: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Edits:
    """How a copy differs from the picture that it was made from."""

    averaged_to: Size | None = None
    erased: tuple[Outline, ...] = ()
    cleaning: Cleaning = "none"

    def beyond(self, done: "Edits") -> "Edits":
        """What is left to do to a copy that already has some edits."""
        levels = get_args(Cleaning)
        return Edits(
            averaged_to=None if done.averaged_to else self.averaged_to,
            erased=tuple(outline for outline in self.erased if outline not in done.erased),
            cleaning=self.cleaning if levels.index(self.cleaning) > levels.index(done.cleaning) else "none",
        )

    def then(self, more: "Edits") -> "Edits":
        return Edits(
            averaged_to=self.averaged_to or more.averaged_to,
            erased=self.erased + more.erased,
            cleaning=max(self.cleaning, more.cleaning, key=get_args(Cleaning).index),
        )


@dataclass(frozen=True, kw_only=True)
class CopyRecord:
    """The evidence about an image, which stays with its copy once the original is gone.

    It holds no decision: that is made anew under each caller's policy. `setup` names all that the evidence depends on.
    """

    setup: str
    observations: Observations
    recovery: Recovery | None = None
    edits: Edits = field(default_factory=Edits)


def _meet(line: Box, erased: Box) -> bool:
    """Whether the erased box reaches the middle of the line's height. Neighbouring lines' margins may overlap."""
    return line[0] < erased[2] and erased[0] < line[2] and erased[1] <= (line[1] + line[3]) / 2 <= erased[3]
