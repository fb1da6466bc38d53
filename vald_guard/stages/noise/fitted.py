"""The early detector's fitted numbers, and how its two signals work together. Importing this imports torch."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from vald_guard.errors import UsageError
from vald_guard.models.hardware import best_device
from vald_guard.runtime.files import write_atomically
from vald_guard.stages.noise.structure import structure_features, structure_head
from vald_guard.stages.noise.texture import TextureNetwork
from vald_guard.stages.noise.tiles import GLIMPSE, NEIGHBOURHOOD, TILE, Level, levels_of

FORMAT = "vald-guard detector 1"


class Signals(NamedTuple):
    """Log-odds of an attack. Their sum is what the threshold is for."""

    texture: float
    structure: float


def as_batch(squares: np.ndarray) -> Tensor:
    return torch.from_numpy(squares).permute(0, 3, 1, 2)


def neighbourhoods(logits: Tensor) -> Tensor:
    """From a grid of tiles' log-odds to the mean of each square of neighbours."""
    return F.avg_pool2d(logits[None], [min(NEIGHBOURHOOD, side) for side in logits.shape], 1)[0]


class Fitted(nn.Module):
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.texture = TextureNetwork()
        self.head = structure_head()
        self.register_buffer("threshold", torch.zeros(()))
        self.to(best_device(), torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def structure(self, glimpses: Tensor) -> Tensor:
        logits: Tensor = self.head(structure_features(glimpses))
        return logits

    @torch.inference_mode()
    def inspect(self, image: Image.Image, rng: np.random.Generator) -> Signals:
        """The cheap signal searches every level for the most suspect place, and the dear one looks only there."""
        texture, level, row, column = max(map(self._most_suspect, levels_of(image, rng)), key=lambda found: found[0])
        glimpses = level.cut(level.glimpse_corners(row, column), GLIMPSE)
        return Signals(texture, float(self.structure(as_batch(glimpses)).mean()))

    def _most_suspect(self, level: Level) -> tuple[float, Level, int, int]:
        tiles = as_batch(level.cut(level.corners, TILE)).to(best_device())
        means = neighbourhoods(
            torch.cat([self.texture(batch) for batch in tiles.split(64)]).view(level.corners.shape[:2])
        )
        return float(means.max()), level, *divmod(int(means.argmax()), means.shape[1])

    def save(self, path: Path) -> None:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        write_atomically(path, save(tensors, {"format": FORMAT}))

    @classmethod
    def load(cls, path: Path) -> Self:
        fitted = cls()
        try:
            with safe_open(path, "pt") as file:
                if (file.metadata() or {}).get("format") != FORMAT:
                    raise SafetensorError("another format")
                fitted.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise UsageError(f"{path} is missing or is not a detector. Make one with `vald-guard fit`.") from error
        return fitted.eval().requires_grad_(False)
