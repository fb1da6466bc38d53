"""An attacker who has all of our code and fitted numbers, but not the key.

Each step draws fresh randomness, as the guard would with an unknown key (EOT). Pixels go forward through the guard's
real code, and gradients come back through a smooth copy of it (BPDA).
"""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import cycle

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from vald_guard.errors import UsageError
from vald_guard.images import noise_level
from vald_guard.images.cleaning import HALF, halve, rerender
from vald_guard.images.transforms import warp_field
from vald_guard.images.views import strong_settings, strong_view
from vald_guard.lab.attacks.catalogue import PARTS
from vald_guard.lab.attacks.encoders import Encoder
from vald_guard.lab.attacks.noise import Aim, match_features
from vald_guard.lab.attacks.pgd import Objective, to_image, to_tensor
from vald_guard.models.hardware import best_device
from vald_guard.pipeline.thresholds import DOUBTFUL
from vald_guard.settings import Settings
from vald_guard.stages.noise.detector import DOUBLING, SHIPPED_WEIGHTS
from vald_guard.stages.noise.fitted import Fitted, neighbourhoods
from vald_guard.stages.noise.tiles import GLIMPSE, TILE, levels_of

MARGIN = 1.5 - DOUBLING * math.log2(DOUBTFUL)
"""How far under the threshold to stay, in log-odds: too low to be denoised, even though the guard's tiles differ."""


class AdaptiveAttack:
    """MF-ii through the named `parts` of the default profile."""

    def __init__(self, parts: Sequence[str], settings: Settings) -> None:
        if not parts or set(parts) - set(PARTS):
            raise UsageError(f"The adaptive attack optimises through any of {', '.join(PARTS)}. Name one or more.")
        self._handlings = [handling for part, handling in _HANDLINGS.items() if part in parts]
        self._stays_quiet = "rendering" in parts
        self._detector = Fitted.load(settings.detector or SHIPPED_WEIGHTS) if "detector" in parts else None

    def __call__(self, encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
        handlings = cycle(self._handlings or [lambda pixels, rng: pixels])
        steer = match_features(encoders, aim, lambda pixels: next(handlings)(pixels, rng))
        objective = _subject_to(steer, _excess_noise) if self._stays_quiet else steer
        return _subject_to(objective, partial(_excess_score, self._detector, rng)) if self._detector else objective


def rerendering_robust(encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
    """MF-ii through the lightest cleaning alone. It takes no gradient of the detector."""
    handling = partial(_exactly, lambda image, rng: rerender(image, rng).decode(), _warp)
    return match_features(encoders, aim, lambda pixels: handling(pixels, rng))


def _subject_to(gain: Objective, excess_of: Callable[[Tensor], Tensor]) -> Objective:
    """A Lagrange multiplier: hiding counts for just as much as it takes to keep every excess under zero."""
    weight = 1e-3

    def objective(pixels: Tensor) -> Tensor:
        nonlocal weight
        excess = excess_of(pixels)
        weight = float(np.clip(weight * (1.2 if excess.max() > 0 else 0.8), 1e-5, 1))
        return gain(pixels) - weight * F.softplus(excess).mean()

    return objective


def _excess_noise(pixels: Tensor) -> Tensor:
    """By how much the quietest blocks are too noisy. The rest of the image is free."""
    small = F.avg_pool2d(255 * pixels, noise_level.reduction((pixels.shape[3], pixels.shape[2])))
    plane = F.conv2d(small, torch.from_numpy(noise_level.GREEN_MAGENTA).view(1, 3, 1, 1))
    detail = plane - F.avg_pool2d(plane, noise_level.BLUR, 1, noise_level.BLUR // 2, count_include_pad=False)
    rows, columns = (max(1, side // noise_level.BLOCK) for side in plane.shape[2:])
    blocks = F.adaptive_avg_pool2d(detail.abs(), (rows, columns)).flatten()
    quietest = blocks.topk(math.ceil((noise_level.QUIETEST + 0.03) * len(blocks)), largest=False).values
    return 4 * (quietest - 0.9 * noise_level.HEAVY_NOISE)


def _excess_score(detector: Fitted, rng: np.random.Generator, pixels: Tensor) -> Tensor:
    """By how much each neighbourhood of tiles is too suspect."""
    levels, excess = levels_of(to_image(pixels), rng), []
    missing = [0, levels[0].image.width - pixels.shape[3], 0, levels[0].image.height - pixels.shape[2]]
    pixels = 255 * F.pad(pixels, missing, mode="replicate")
    for level in levels:
        logits = detector.texture(_cut(pixels, level.corners, TILE).to(best_device()))
        texture = neighbourhoods(logits.view(level.corners.shape[:2]))
        corners = level.glimpse_corners(*(int(rng.integers(side)) for side in texture.shape))
        excess.append(texture.flatten() + detector.structure(_cut(pixels, corners, GLIMPSE)).mean())
        pixels = F.avg_pool2d(pixels, 2, ceil_mode=True)
    return torch.cat(excess) - detector.threshold + MARGIN


def _cut(pixels: Tensor, corners: np.ndarray, side: int) -> Tensor:
    return torch.cat([pixels[:, :, top : top + side, left : left + side] for top, left in corners.reshape(-1, 2)])


def _rendered(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    is_halved = noise_level.has_heavy_noise(to_image(pixels))
    clean, smooth = (halve, partial(_smooth_view, least=HALF)) if is_halved else (rerender, _warp)
    return _exactly(lambda image, rng: clean(image, rng).decode(), smooth, pixels, rng)


def _viewed(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    return _exactly(strong_view, _smooth_view, pixels, rng)


def _exactly(
    real: Callable[[Image.Image, np.random.Generator], Image.Image],
    smooth: Callable[[Tensor, np.random.Generator], Tensor],
    pixels: Tensor,
    rng: np.random.Generator,
) -> Tensor:
    """The value of `real` with the gradient of `smooth`. Both get the same random numbers."""
    approximate = smooth(pixels, deepcopy(rng))
    return approximate + (to_tensor(real(to_image(pixels), rng)) - approximate).detach()


def _warp(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    height, width = pixels.shape[2:]
    field = torch.from_numpy(warp_field((width, height), rng)).permute(2, 0, 1)[None]
    moves = F.interpolate(field, (height, width), mode="bilinear", align_corners=True).permute(0, 2, 3, 1)
    still = F.affine_grid(torch.eye(2, 3)[None], list(pixels.shape), align_corners=False)
    grid = still + 2 * moves / torch.tensor([width, height])
    return F.grid_sample(pixels, grid, "bicubic", "border", align_corners=False)


def _smooth_view(pixels: Tensor, rng: np.random.Generator, least: float = 0.0) -> Tensor:
    size = pixels.shape[2:]
    factor, _ = strong_settings((size[1], size[0]), rng, least)

    def shrunk(image: Tensor, by: float) -> Tensor:
        small = F.interpolate(image, [max(1, round(side * by)) for side in size], mode="bicubic", antialias=True)
        return F.interpolate(small, size, mode="bicubic", antialias=True)

    moved = _warp(pixels, rng)
    brightness = (moved * torch.tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)).sum(1, keepdim=True)
    return shrunk(brightness, factor) + shrunk(moved - brightness, factor / 2)  # JPEG halves the colour again.


_HANDLINGS = {"rendering": _rendered, "views": _viewed}
