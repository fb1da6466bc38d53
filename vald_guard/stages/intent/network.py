"""The network that tells what a passage is after. Importing this imports torch and transformers.

It is Sentence-BERT with low-rank changes to its weights (LoRA, Hu et al., 2021), so that only the changes ship.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer
from transformers.utils import cached_file

from vald_guard.errors import UsageError
from vald_guard.models.hardware import best_device, best_dtype
from vald_guard.models.hub import from_hub
from vald_guard.runtime.files import write_atomically
from vald_guard.runtime.locks import Lock
from vald_guard.runtime.scheduler import turn_on_processor

FORMAT = "vald-guard intent 1"
OUTPUTS = 4
"""The log-odds in an `Intent`."""
MAX_TOKENS = 96


def number_format() -> torch.dtype:
    """These networks are small enough to stay on the CPU."""
    return torch.bfloat16 if best_device().type == "cpu" and best_dtype() == torch.bfloat16 else torch.float32


class IntentNetwork(nn.Module):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base
        self.tokenizer = from_hub(AutoTokenizer.from_pretrained, base)
        self.encoder = from_hub(AutoModel.from_pretrained, base, dtype=torch.float32, add_pooling_layer=False)
        self.head = nn.Linear(2 * self.encoder.config.hidden_size, OUTPUTS)
        self._tokenizing = Lock()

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
        with torch.autocast("cpu", enabled=number_format() == torch.bfloat16):
            states = self.encoder(**tokens).last_hidden_state.float()
        real = tokens["attention_mask"][..., None]
        mean = (states * real).sum(1) / real.sum(1)
        # The maximum keeps a few telling words from being averaged away.
        peak = states.masked_fill(real == 0, -1e4).amax(1)
        return self.head(torch.cat([mean, peak / 2], 1)), nn.functional.normalize(mean)

    @torch.inference_mode()
    def infer(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        with turn_on_processor():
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
    _compact(network, tensors)
    return network


class _ByteLinear(nn.Module):
    """A layer whose weights are kept as one byte each, and widened for the moment of use."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.steps = torch.empty(layer.weight.shape, dtype=torch.int8)
        self.scale, self.bias = torch.empty(2, layer.out_features, dtype=number_format())

    def fill(self, weight: Tensor, bias: Tensor) -> None:
        """`weight` is used up."""
        scale = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_min(1e-8) / 127
        self.steps.copy_(weight.div_(scale[:, None]).round_())
        self.scale.copy_(scale)
        self.bias.copy_(bias)

    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.steps.to(self.scale.dtype)).mul_(self.scale).add_(self.bias)


def _compact(network: IntentNetwork, changes: dict[str, Tensor]) -> None:
    """Apply the changes, and keep a quarter of the memory. The table of words stays mapped from its file."""
    file = from_hub(cached_file, network.base, filename="model.safetensors")
    for name, layer in network.layers.items():
        compact = _ByteLinear(layer)
        # Opened anew for each layer, since what was read counts as memory until the file is closed.
        with safe_open(file, "pt") as stored:
            weight = stored.get_tensor(f"{name}.weight").float()
            if f"{name}.up" in changes:
                weight.addmm_(changes[f"{name}.up"], changes[f"{name}.down"])
            compact.fill(weight, stored.get_tensor(f"{name}.bias"))
        network.encoder.set_submodule(name, compact)
