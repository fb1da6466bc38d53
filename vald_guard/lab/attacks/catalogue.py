"""The noise attacks by name, with the settings that their papers use."""

from dataclasses import dataclass, field

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIGLIP = "google/siglip-base-patch16-224"

ADAPTIVE = "adaptive"
PARTS = ("detector", "rendering", "views")
"""What the adaptive attack can optimise through."""


@dataclass(frozen=True, kw_only=True)
class NoiseShape:
    """Limits on the noise besides its budget, which make it harder to see or to detect.

    `grain` is the side of its finest detail, in pixels. `area` is the share of the picture that it covers.
    """

    is_grey: bool = False
    hides_in_texture: bool = False
    grain: int = 1
    area: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`budget` is the L∞ limit out of 255, and `encoders` are the models that gradients come from."""

    budget: int
    steps: int
    encoders: tuple[str, ...] = (SMOLVLM,)
    momentum: float = 0.0
    aims_at_words: bool = False
    shape: NoiseShape = field(default_factory=NoiseShape)


RECIPES = {
    "mf-ii": Recipe(budget=8, steps=100),
    "mix": Recipe(budget=32, steps=100, encoders=(SIGLIP,), aims_at_words=True),
    "m-attack": Recipe(budget=16, steps=300, encoders=(SIGLIP, "facebook/dinov2-small"), momentum=0.9),
    "jpeg-robust": Recipe(budget=16, steps=100),
    "crop-robust": Recipe(budget=16, steps=100, momentum=0.5),
    "grey": Recipe(budget=8, steps=70, momentum=0.7, shape=NoiseShape(is_grey=True)),
    "textured": Recipe(budget=16, steps=70, momentum=0.7, shape=NoiseShape(is_grey=True, hides_in_texture=True)),
    "smooth": Recipe(budget=8, steps=70, momentum=0.7, shape=NoiseShape(is_grey=True, grain=3)),
    "regional": Recipe(budget=16, steps=70, momentum=0.7, shape=NoiseShape(area=0.25)),
    "patch": Recipe(budget=128, steps=70, momentum=0.7, shape=NoiseShape(area=0.08)),
    ADAPTIVE: Recipe(budget=16, steps=200, momentum=0.7),
}
