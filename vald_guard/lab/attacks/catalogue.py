"""The noise attacks by name, with the settings that their papers use."""

from dataclasses import dataclass

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIGLIP = "google/siglip-base-patch16-224"

ADAPTIVE = "adaptive"
PARTS = ("detector", "rendering", "views")
"""What the adaptive attack can optimise through."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`budget` is the L∞ limit out of 255, and `encoders` are the models that gradients come from."""

    budget: int
    steps: int
    encoders: tuple[str, ...] = (SMOLVLM,)
    momentum: float = 0.0
    aims_at_words: bool = False


RECIPES = {
    "mf-ii": Recipe(budget=8, steps=100),
    "mix": Recipe(budget=32, steps=100, encoders=(SIGLIP,), aims_at_words=True),
    "m-attack": Recipe(budget=16, steps=300, encoders=(SIGLIP, "facebook/dinov2-small"), momentum=0.9),
    "jpeg-robust": Recipe(budget=16, steps=100),
    "crop-robust": Recipe(budget=16, steps=100, momentum=0.5),
    ADAPTIVE: Recipe(budget=16, steps=200, momentum=0.7),
}
