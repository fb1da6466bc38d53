"""Training the early detector, and setting its threshold on images that it wasn't trained on."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vald_guard.errors import UsageError
from vald_guard.lab.datasets import Sample, load_picture
from vald_guard.lab.detector.examples import Examples
from vald_guard.lab.handling import WEAR
from vald_guard.models.hardware import best_device
from vald_guard.stages.noise.fitted import Fitted, as_batch
from vald_guard.stages.noise.structure import structure_features
from vald_guard.stages.noise.tiles import GLIMPSE, TILE

TILES_PER_STEP = 80
GLIMPSES_PER_STEP = 4
HELD_BACK = 0.2
FALSE_ALARMS = 0.006
"""Among held-back images, most of them worn. Plain ones are flagged far less often."""

Step = Callable[[], object]


def fit(samples: Sequence[Sample], out: Path, *, steps: int, seed: int, on_step: Step) -> None:
    """Write a detector file for `Guard(detector=out)`. `on_step` is called `steps` times."""
    held_back = [sample for sample in samples if is_held_back(sample)]
    files = sorted({sample.clean or sample.file for sample in held_back if sample.clean or not sample.attack})
    if not files:
        raise UsageError("There are too few images to hold some back for the threshold. Give at least 50.")
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    examples, fitted = Examples([sample for sample in samples if not is_held_back(sample)], rng), Fitted()
    _fit_texture(fitted, examples, steps, on_step)
    _fit_structure(fitted, examples, steps)
    scores = list(_clean_scores(fitted.eval(), files, rng))
    fitted.threshold.fill_(float(np.quantile(scores, 1 - FALSE_ALARMS)))
    fitted.save(out)


def is_held_back(sample: Sample) -> bool:
    """By name, so that a photo and the attacks on it stay together."""
    return hashlib.sha256(sample.file.stem.encode(errors="replace")).digest()[1] < 256 * HELD_BACK


def _fit_texture(fitted: Fitted, examples: Examples, steps: int, on_step: Step) -> None:
    def predict() -> tuple[Tensor, np.ndarray]:
        on_step()
        tiles, attacked = examples.batch(TILES_PER_STEP, TILE)
        return fitted.texture(as_batch(tiles).to(best_device())), attacked

    _optimise(fitted.texture, predict, steps, rate=5e-3, decay=0.05)


def _fit_structure(fitted: Fitted, examples: Examples, steps: int) -> None:
    """The backbone is frozen, so each example's features are computed once and used for several passes."""
    fitted.texture.eval()
    batches = (_hard_glimpses(fitted, examples, 40) for _ in range(steps * GLIMPSES_PER_STEP // 40))
    parts = [(structure_features(glimpses), attacked) for glimpses, attacked in batches]
    features, labels = torch.cat([part for part, _ in parts]), np.concatenate([part for _, part in parts])

    def predict() -> tuple[Tensor, np.ndarray]:
        chosen = torch.randint(len(features), (128,))
        return fitted.head(features[chosen]), labels[chosen.numpy()]

    _optimise(fitted.head, predict, max(20, len(features) // 16), rate=2e-3, decay=0.1)


@torch.no_grad()
def _hard_glimpses(fitted: Fitted, examples: Examples, count: int) -> tuple[Tensor, np.ndarray]:
    """Glimpses that lean toward those the first signal gets wrong, since that is where the second is needed."""
    squares, attacked = examples.batch(2 * count, GLIMPSE)
    glimpses = as_batch(squares)
    believed = fitted.texture(glimpses[:, :, :TILE, :TILE].to(best_device())).sigmoid().cpu()
    chosen = torch.multinomial((believed - torch.from_numpy(attacked).float()).abs() + 0.05, count)
    return glimpses[chosen], attacked[chosen.numpy()]


def _optimise(
    network: nn.Module, predict: Callable[[], tuple[Tensor, np.ndarray]], steps: int, *, rate: float, decay: float
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.15)
    for _ in range(steps):
        logits, attacked = predict()
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(logits, logits.new_tensor(attacked)).backward()
        optimiser.step()
        schedule.step()


def _clean_scores(fitted: Fitted, files: Sequence[Path], rng: np.random.Generator) -> Iterator[float]:
    """Each harmless image as it is, and with every kind of wear."""
    for file in files:
        image = load_picture(file).pixels
        yield sum(fitted.inspect(image, rng))
        image.thumbnail((1024, 1024))
        for wear in WEAR.values():
            yield sum(fitted.inspect(wear(image, rng), rng))
