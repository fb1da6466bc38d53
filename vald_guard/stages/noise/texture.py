"""The first signal: a small network that reads the finest detail of a tile. Importing this imports torch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vald_guard.models.hardware import best_dtype
from vald_guard.stages.noise.tiles import TILE


def _block(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class TextureNetwork(nn.Module):
    """From tiles, as (tile, colour, row, column) in 0..255, to the log-odds that each is attacked."""

    blur: Tensor
    opponent: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_block(3, 32, 4, 2), *_block(32, 48, 3, 2), *_block(48, 48, 3, 1), *_block(48, 64, 3, 2),
            *_block(64, 96, 3, 2),
        )  # fmt: skip
        self.head = nn.Linear(96, 1)
        # A Gaussian blur as a matrix, which is several times faster than a convolution on three channels.
        distance = (torch.arange(TILE)[:, None] - torch.arange(TILE)).float()
        bell = F.threshold((-((distance / 2.5) ** 2) / 2).exp(), 1e-4, 0)
        self.register_buffer("blur", F.normalize(bell, p=1, dim=1), persistent=False)
        opponent = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [0.7, 0, -0.7], [-0.5, 1, -0.5]]) / 8
        self.register_buffer("opponent", opponent, persistent=False)

    def forward(self, tiles: Tensor) -> Tensor:
        residual = self._residual(tiles)  # In float32: bfloat16 can't hold one level in 255.
        with torch.autocast(tiles.device.type, torch.bfloat16, enabled=best_dtype() == torch.bfloat16):
            features = self.features(residual).mean((2, 3))
        logits: Tensor = self.head(features.float())
        return logits[:, 0]

    def _residual(self, tiles: Tensor) -> Tensor:
        """Fine detail in brightness and two colour differences, with edges flattened so that faint noise shows."""
        planes = (self.opponent @ tiles.contiguous().float().flatten(2)).view(tiles.shape)
        return F.softsign(planes - self.blur @ planes @ self.blur.T).contiguous(memory_format=torch.channels_last)
