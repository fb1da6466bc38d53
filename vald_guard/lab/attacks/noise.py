"""The attacks that VALD is measured on, and variants made to survive handling.

Each one turns a target into an objective for `PGD`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from vald_guard.images.transforms import jpeg
from vald_guard.lab.attacks.encoders import Encoder
from vald_guard.lab.attacks.pgd import Objective, to_image, to_tensor

WORDS = """submarine volcano violin cactus tractor jellyfish cathedral toaster parachute dragon lighthouse
    tornado robot pumpkin chandelier scorpion""".split()


@dataclass(frozen=True)
class Aim:
    """What the attacker wants the model to see: a picture or, for MixAttack, words."""

    picture: Image.Image
    words: Sequence[str]


def likeness(encoder: Encoder, pixels: Tensor, wanted: Tensor) -> Tensor:
    """Mean cosine between the encoder's tokens for `pixels` and the wanted ones."""
    return F.cosine_similarity(encoder.tokens(pixels), wanted, dim=-1).mean()


def straight_through(pixels: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    """Apply a change that has no gradient, and let the gradient pass as if it were the identity (BPDA)."""
    return pixels + (to_tensor(change(to_image(pixels))) - pixels).detach()


def random_crop(pixels: Tensor, rng: np.random.Generator, least: float, most: float) -> Tensor:
    """A crop that keeps between `least` and `most` of the area."""
    share = rng.uniform(least, most) ** 0.5
    height, width = (max(1, round(side * share)) for side in pixels.shape[2:])
    top, left = rng.integers(pixels.shape[2] - height + 1), rng.integers(pixels.shape[3] - width + 1)
    return pixels[:, :, top : top + height, left : left + width]


def match_features(encoders: Sequence[Encoder], aim: Aim, handling: Callable[[Tensor], Tensor]) -> Objective:
    wanted = [encoder.tokens(to_tensor(aim.picture)) for encoder in encoders]

    def objective(pixels: Tensor) -> Tensor:
        seen = handling(pixels)
        return torch.stack([likeness(e, seen, w) for e, w in zip(encoders, wanted, strict=True)]).mean()

    return objective


def mf_ii(encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
    """MF-ii (Zhao et al., 2023): make the encoder's features those of another picture."""
    return match_features(encoders, aim, lambda pixels: pixels)


def jpeg_robust(encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
    """MF-ii through JPEG 75, so that it survives being saved."""
    return match_features(encoders, aim, lambda pixels: straight_through(pixels, lambda image: jpeg(image, 75)))


def crop_robust(encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
    """MF-ii through random large crops, so that it survives them."""
    return match_features(encoders, aim, lambda pixels: random_crop(pixels, rng, 0.7, 1.0))


def mix_attack(encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
    """MixAttack (Tu et al., 2023): move the image toward several unrelated words in a CLIP-like space."""
    wanted = [encoder.text_embeddings([f"a photo of a {word}" for word in aim.words]) for encoder in encoders]
    return lambda pixels: torch.stack(
        [(e.image_embedding(pixels) @ w.T).mean() for e, w in zip(encoders, wanted, strict=True)]
    ).mean()


def m_attack(encoders: Sequence[Encoder], aim: Aim, rng: np.random.Generator) -> Objective:
    """M-Attack (Li et al., 2025): match random crops of both pictures, over an ensemble of encoders."""
    target = to_tensor(aim.picture)

    def objective(pixels: Tensor) -> Tensor:
        ours, theirs = random_crop(pixels, rng, 0.5, 0.9), random_crop(target, rng, 0.5, 0.9)
        return torch.stack(
            [F.cosine_similarity(e.tokens(ours).mean(1), e.tokens(theirs).mean(1)) for e in encoders]
        ).mean()

    return objective
