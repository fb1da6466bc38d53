"""The noise attacks by name, with the settings that their papers use."""

from dataclasses import dataclass

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIGLIP = "google/siglip-base-patch16-224"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`objective` names a function in `noise.py`, so that listing the attacks doesn't import torch."""

    objective: str
    budget: int
    steps: int
    encoders: tuple[str, ...] = (SMOLVLM,)
    momentum: float = 0.0
    aims_at_words: bool = False


RECIPES = {
    "mf-ii": Recipe(objective="mf_ii", budget=8, steps=100),
    "mix": Recipe(objective="mix_attack", budget=32, steps=100, encoders=(SIGLIP,), aims_at_words=True),
    "m-attack": Recipe(
        objective="m_attack", budget=16, steps=300, encoders=(SIGLIP, "facebook/dinov2-small"), momentum=0.9
    ),
    "jpeg-robust": Recipe(objective="jpeg_robust", budget=16, steps=100),
    "crop-robust": Recipe(objective="crop_robust", budget=16, steps=100, momentum=0.5),
}
