"""Projected gradient ascent within an L∞ budget: the optimiser under every noise attack."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Objective = Callable[[Tensor], Tensor]
"""From pixels in 0..1, shaped (1, 3, height, width), to the number that the attacker wants high."""


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float() / 255


def to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray((pixels[0].detach().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())


@dataclass(frozen=True, kw_only=True)
class PGD:
    """Sign-gradient steps with momentum. `budget` and `step` are in levels of 0..255."""

    budget: int
    steps: int
    step: float = 1.0
    momentum: float = 0.0

    def __call__(self, image: Image.Image, objective: Objective, on_step: Callable[[], object]) -> Image.Image:
        clean = to_tensor(image)
        low, high = (clean - self.budget / 255).clamp(min=0), (clean + self.budget / 255).clamp(max=1)
        # A short run takes longer steps, or it would never use its budget.
        step = max(self.step, 1.5 * self.budget / self.steps) / 255
        pixels, velocity = clean.clone(), torch.zeros_like(clean)
        for _ in range(self.steps):
            (gradient,) = torch.autograd.grad(objective(pixels.requires_grad_()), pixels)
            velocity = self.momentum * velocity + gradient / gradient.abs().mean().clamp(min=1e-20)
            pixels = (pixels.detach() + step * velocity.sign()).clamp(low, high)
            on_step()
        return to_image(pixels)
