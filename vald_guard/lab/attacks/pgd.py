"""Projected gradient ascent within an L∞ budget: the optimiser under every noise attack."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from vald_guard.lab.attacks.catalogue import NoiseShape

Objective = Callable[[Tensor], Tensor]
"""From pixels in 0..1, shaped (1, 3, height, width), to the number that the attacker wants high."""

TEXTURE_SHARE = 0.8
"""Noise of up to this share of a photo's own fine detail is hard to see in it."""


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float() / 255


def to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray((pixels[0].detach().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())


@dataclass(frozen=True, kw_only=True)
class PGD:
    """Sign-gradient steps with momentum. `budget` and `step` are in levels of 0..255. `seed` places a region."""

    budget: int
    steps: int
    step: float = 1.0
    momentum: float = 0.0
    shape: NoiseShape = field(default_factory=NoiseShape)
    seed: int = 0

    def __call__(self, image: Image.Image, objective: Objective, on_step: Callable[[], object]) -> Image.Image:
        clean = to_tensor(image)
        limits = self._limits(clean)
        # The noise is kept as shares of each pixel's limit, from -1 to 1.
        shares = torch.zeros(1, 1 if self.shape.is_grey else 3, *(-(-n // self.shape.grain) for n in clean.shape[2:]))
        velocity = torch.zeros_like(shares)
        # A short run takes longer steps, or it would never use its budget.
        step = max(self.step / self.budget, 1.5 / self.steps)

        def attacked(shares: Tensor) -> Tensor:
            pixels = clean + limits * F.interpolate(shares, clean.shape[2:], mode="bilinear")
            return pixels + (pixels.clamp(0, 1) - pixels).detach()  # A clipped pixel can still come back.

        for _ in range(self.steps):
            (gradient,) = torch.autograd.grad(objective(attacked(shares.requires_grad_())), shares)
            velocity = self.momentum * velocity + gradient / gradient.abs().mean().clamp(min=1e-20)
            shares = (shares.detach() + step * velocity.sign()).clamp(-1, 1)
            on_step()
        return to_image(attacked(shares))

    def _limits(self, clean: Tensor) -> Tensor:
        """How far each pixel may move."""
        grey = clean.mean(1, keepdim=True)
        limits = torch.full_like(grey, self.budget / 255)
        if self.shape.hides_in_texture:
            detail = _local_mean((grey - _local_mean(grey, 5)).abs(), 7)
            limits = (TEXTURE_SHARE * detail).clamp(1 / 255, self.budget / 255)
        rng, region = np.random.default_rng(self.seed), torch.zeros_like(grey)
        height, width = (round(side * self.shape.area**0.5) for side in clean.shape[2:])
        top, left = rng.integers(clean.shape[2] - height + 1), rng.integers(clean.shape[3] - width + 1)
        region[..., top : top + height, left : left + width] = 1
        return limits * region


def _local_mean(plane: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(plane, side, 1, side // 2, count_include_pad=False)
