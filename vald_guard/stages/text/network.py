"""The network that tells what a passage is after. Importing this imports torch and transformers.

It is Sentence-BERT with low-rank changes to its weights (LoRA, Hu et al., 2021), so that only the changes ship.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from vald_guard.errors import UsageError
from vald_guard.files import write_atomically
from vald_guard.models.hardware import best_dtype
from vald_guard.models.hub import from_hub
from vald_guard.models.sentences import SENTENCE_MODEL

FORMAT = "vald-guard intent 1"
OUTPUTS = 4
"""The log-odds in an `Intent`."""
MAX_TOKENS = 96


def _tokenizer(name: str, **options: Any) -> Any:
    """A cache that was left half filled yields a tokenizer with no words, to which every text is harmless."""
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise OSError(f"'{name}' has no vocabulary")
    return tokenizer


class IntentNetwork(nn.Module):
    def __init__(self, base: str = SENTENCE_MODEL) -> None:
        super().__init__()
        self.base = base
        self.tokenizer = from_hub(_tokenizer, base)
        self.encoder = from_hub(AutoModel.from_pretrained, base, dtype=torch.float32, add_pooling_layer=False)
        self.head = nn.Linear(2 * self.encoder.config.hidden_size, OUTPUTS)
        self._tokenizing = threading.Lock()

    @property
    def layers(self) -> dict[str, nn.Linear]:
        """The layers that fitting changes."""
        return {name: layer for name, layer in self.encoder.named_modules() if isinstance(layer, nn.Linear)}

    def forward(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The log-odds, and a unit vector for each text's meaning."""
        with self._tokenizing:
            tokens = self.tokenizer(
                list(texts),
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                split_special_tokens=True,
                return_tensors="pt",
            )
        states, real = self.encoder(**tokens).last_hidden_state.float(), tokens["attention_mask"][..., None]
        mean = (states * real).sum(1) / real.sum(1)
        # The maximum keeps a few telling words from being averaged away.
        peak = states.masked_fill(real == 0, -1e4).amax(1)
        return self.head(torch.cat([mean, peak / 2], 1)).float(), nn.functional.normalize(mean)

    @torch.inference_mode()
    def infer(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        logits, meanings = self(texts)
        return logits.numpy(), meanings.numpy()

    def save(self, path: Path, changes: dict[str, tuple[Tensor, Tensor]]) -> None:
        """`changes` are the two factors whose product is added to each layer's weight."""
        tensors = {f"head.{name}": tensor for name, tensor in self.head.state_dict().items()}
        for name, (up, down) in changes.items():
            tensors |= {f"{name}.up": up, f"{name}.down": down}
        halves = {name: tensor.detach().half().contiguous() for name, tensor in tensors.items()}
        write_atomically(path, save(halves, {"format": FORMAT, "base": self.base}))


@torch.no_grad()
def load_network(path: Path) -> IntentNetwork:
    try:
        with safe_open(path, "pt") as file:
            facts, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).float() for name in names}
    except (OSError, SafetensorError) as error:
        raise UsageError(f"{path} can't be read as a text model. Make one with `vald-guard shield fit`.") from error
    if facts.get("format") != FORMAT:
        raise UsageError(f"{path} is not a text model of this version. Make one with `vald-guard shield fit`.")
    network = IntentNetwork(facts["base"]).eval()
    network.head.load_state_dict({name: tensors[f"head.{name}"] for name in ("weight", "bias")})
    for name, layer in network.layers.items():
        layer.weight += tensors[f"{name}.up"] @ tensors[f"{name}.down"]
    if best_dtype() == torch.bfloat16 and not torch.cuda.is_available():
        network.encoder.bfloat16()
    return network
