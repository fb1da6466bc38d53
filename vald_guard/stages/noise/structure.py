"""The second signal: the shapes in the noise, which outlast compression. Importing this imports torch.

Camera noise has no shapes and an attack's does. DINOv2's first blocks already know strokes and patterns, so only a
small head on their features is fitted.
"""

from typing import Any

import torch
from torch import Tensor, nn

from vald_guard.models.hardware import best_device, best_dtype
from vald_guard.models.hub import from_hub, once

BACKBONE = "facebook/dinov2-small"
BLOCKS = 6
FEATURES = 2 * 384 * BLOCKS

# ImageNet's statistics, which DINOv2 was trained with.
_MEAN = 255 * torch.tensor([0.485, 0.456, 0.406], dtype=torch.float32).view(1, 3, 1, 1)
_DEVIATION = 255 * torch.tensor([0.229, 0.224, 0.225], dtype=torch.float32).view(1, 3, 1, 1)


@once
def _backbone() -> Any:
    from transformers import Dinov2Model

    model = from_hub(Dinov2Model.from_pretrained, BACKBONE, dtype=best_dtype(), num_hidden_layers=BLOCKS)
    return model.to(best_device()).eval().requires_grad_(False)


def structure_features(glimpses: Tensor) -> Tensor:
    """For glimpses as (glimpse, colour, row, column) in 0..255: each block's class token and mean patch token."""
    model = _backbone()
    hidden = model.embeddings(((glimpses - _MEAN) / _DEVIATION).to(best_device(), best_dtype()))
    features = []
    for block in model.encoder.layer:
        hidden = block(hidden)
        features += [hidden[:, 0].float(), hidden[:, 1:].float().mean(1)]
    return torch.cat(features, dim=1)


def structure_head() -> nn.Module:
    """From those features to the log-odds that each glimpse is attacked."""
    return nn.Sequential(
        nn.BatchNorm1d(FEATURES, affine=False, momentum=0.02),
        nn.Dropout(0.1),
        nn.Linear(FEATURES, 48),
        nn.GELU(),
        nn.Linear(48, 1),
        nn.Flatten(0),
    )
