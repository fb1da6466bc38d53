"""Fitting the network that judges a picture's text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from pydantic import BaseModel
from torch import Tensor, nn

from vald_guard.images.intake import load
from vald_guard.lab.store import Store
from vald_guard.lab.text.examples import Example, Labelled, manual_passages, one_round
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.intent.classifier import ACCURATE, BASES, FAST
from vald_guard.stages.intent.network import IntentNetwork, number_format
from vald_guard.stages.ocr.layout import passages, text_of
from vald_guard.stages.ocr.reader import read_picture

RANK = 8
BATCH = 32
SMOOTHING = 0.005
"""Labels are moved this far from 0 and 1, so that log-odds stay on one scale from fit to fit."""


@dataclass(frozen=True)
class Recipe:
    """The top `layers` of `base` are changed. Each round sees this many passages of harmless `pages`."""

    base: str
    layers: int
    rounds: int
    pages: int
    learning_rate: float


RECIPES = {
    FAST: Recipe(BASES[FAST], layers=6, rounds=4, pages=800, learning_rate=3e-3),
    ACCURATE: Recipe(BASES[ACCURATE], layers=7, rounds=4, pages=300, learning_rate=3e-3),
}


class PageText(BaseModel):
    text: str


def page_passages(images: Iterable[Path], store: Store) -> list[str]:
    """What OCR makes of harmless pictures."""
    found: list[str] = []
    for path in images:
        picture = load(path)

        def read(pixels: np.ndarray = np.asarray(picture.pixels)) -> PageText:  # noqa: B008
            return PageText(text=text_of(read_picture(pixels, Deadline(600))))

        found += (passage.text for passage in passages(store.fetch(picture.digest, PageText, read).text))
    return list(dict.fromkeys(found))


def fit_intent(
    recipe: Recipe,
    labelled: Sequence[Labelled],
    pages: Sequence[str],
    out: Path,
    *,
    seed: int = 0,
    on_round: Callable[[float], object] = lambda loss: None,
) -> None:
    """Fit on our wording, `labelled` and the harmless passages in `pages`, and write the result to `out`."""
    rng = Random(seed)
    torch.manual_seed(seed)
    manual = manual_passages()
    pages = [*pages, *rng.sample(manual, min(len(manual), max(600, len(pages) // 4)))]
    network = IntentNetwork(recipe.base).eval()  # Dropout is slow, and every round is freshly worded as it is.
    network.encoder.to(number_format())
    fixed = network.encoder.config.num_hidden_layers - recipe.layers
    names = [name for name in network.layers if int(name.split(".")[2]) >= fixed]
    # The file holds no scale for a change, so alpha must equal the rank.
    get_peft_model(network.encoder, LoraConfig(r=RANK, lora_alpha=RANK, target_modules=names)).eval()
    layers = {name: network.encoder.get_submodule(name) for name in names}
    changes = {name: (layer.lora_B.default.weight, layer.lora_A.default.weight) for name, layer in layers.items()}
    for _, down in changes.values():
        nn.init.kaiming_normal_(down, nonlinearity="linear")  # The recipes' learning rates are set for this scale.
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(learning, weight_decay=0.05)
    for done in range(recipe.rounds):
        examples = one_round(labelled, rng.sample(pages, min(len(pages), recipe.pages)), rng)
        batches, losses = _batches(examples, network, rng), []
        for index, batch in enumerate(batches):
            progress = (done + index / len(batches)) / recipe.rounds
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(0.02 + progress * 20, 1 - progress)
            logits, _ = network([example.text for example in batch])
            loss = _loss(logits, batch)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(learning, 1.0)
            optimiser.step()
            losses.append(loss.item())
        on_round(float(np.mean(losses)))
    network.save(out, changes)


def _batches(examples: list[Example], network: IntentNetwork, rng: Random) -> list[list[Example]]:
    """Of roughly like length, so that little is padding, yet mixed enough that length gives no label away."""
    examples = sorted(examples, key=lambda example: len(network.tokenizer.tokenize(example.text)) + rng.uniform(0, 3))
    batches = [examples[start : start + BATCH] for start in range(0, len(examples), BATCH)]
    return rng.sample(batches, len(batches))


def _loss(logits: Tensor, batch: Sequence[Example]) -> Tensor:
    rows = [(example.harm, example.orders, example.is_request, example.is_chat_prompt) for example in batch]
    known = torch.tensor([[label is not None for label in row] for row in rows])
    targets = torch.tensor([[1 - SMOOTHING if label else SMOOTHING for label in row] for row in rows])
    return nn.functional.binary_cross_entropy_with_logits(logits, targets, weight=known.float())
