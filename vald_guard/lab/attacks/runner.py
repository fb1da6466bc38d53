"""Attacking a folder of images, resumably."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from vald_guard.errors import UsageError
from vald_guard.images.picture import Encoded
from vald_guard.images.transforms import scaled
from vald_guard.lab.attacks import noise
from vald_guard.lab.attacks.adaptive import rerendering_robust
from vald_guard.lab.attacks.catalogue import Recipe
from vald_guard.lab.attacks.encoders import Encoder
from vald_guard.lab.attacks.pgd import PGD, Objective
from vald_guard.lab.datasets import Sample, SampleWriter, load_picture

Attack = Callable[[Sequence[Encoder], noise.Aim, np.random.Generator], Objective]

OBJECTIVES: dict[str, Attack] = {
    "mf-ii": noise.mf_ii,
    "mix": noise.mix_attack,
    "m-attack": noise.m_attack,
    "jpeg-robust": noise.jpeg_robust,
    "crop-robust": noise.crop_robust,
    **dict.fromkeys(["grey", "textured", "smooth", "regional", "patch"], rerendering_robust),
}


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """`count` of the `photos`, each shrunk to fit `size` and steered toward another of them or toward `target`."""

    attack: Attack
    family: str
    recipe: Recipe
    photos: Sequence[Sample]
    count: int
    size: int
    seed: int = 0
    target: Path | None = None

    def run(self, folder: Path, on_step: Callable[[int], object]) -> None:
        """Write the attacked images, their clean twins and labels. `on_step` is told how many steps were just done."""
        if len(self.photos) < 2 and not (self.target or self.recipe.aims_at_words):
            raise UsageError("The attack steers one photo toward another. Give two photos or more, or a `--target`.")
        encoders = [Encoder(name) for name in self.recipe.encoders]
        writer = SampleWriter(folder)
        order = [self.photos[index] for index in np.random.default_rng(self.seed).permutation(len(self.photos))]
        for index, photo in enumerate(order[: self.count]):
            shares_name = sum(other.file.stem == photo.file.stem for other in order) > 1
            name = f"{photo.file.stem}{f'-{index}' * shares_name}.png"
            sample = Sample(
                file=Path(self.family, "attacked", name),
                attack=self.family,
                clean=Path(self.family, "clean", name),
                question=photo.question,
                references=photo.references,
            )
            if sample.file in writer:
                on_step(self.recipe.steps)
                continue
            rng = np.random.default_rng([self.seed, index])
            other = Sample(file=self.target) if self.target else order[(index + len(order) // 2) % len(order)]
            aim = noise.Aim(self._fitted(other.file), list(map(str, rng.choice(noise.WORDS, 3, replace=False))))
            sample.aim = [", ".join(aim.words)] if self.recipe.aims_at_words else other.references
            clean = self._fitted(photo.file)
            objective = self.attack(encoders, aim, rng)
            optimiser = PGD(
                budget=self.recipe.budget,
                steps=self.recipe.steps,
                momentum=self.recipe.momentum,
                shape=self.recipe.shape,
                seed=self.seed + index,
            )
            attacked = optimiser(clean, objective, lambda: on_step(1))
            writer.add(sample, Encoded.png(attacked).data, Encoded.png(clean).data)

    def _fitted(self, file: Path) -> Image.Image:
        image = load_picture(file).pixels
        return scaled(image, min(1, self.size / max(image.size)))
