"""Vision encoders that an attack can take gradients through."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig, AutoModel
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from vald_guard.errors import UsageError
from vald_guard.models.hardware import best_device, dtype_for
from vald_guard.models.hub import from_hub
from vald_guard.models.processors import load_processor

GRID = 16
"""The tokens of a model that keeps a picture's size are resampled to this many a side, so that any two compare."""


class Encoder:
    """The image tower of a Hugging Face vision-language model, CLIP-like model or image classifier."""

    def __init__(self, name: str) -> None:
        self.name = name.removeprefix("hf:")
        dtype = dtype_for(from_hub(AutoConfig.from_pretrained, self.name).dtype)
        model = from_hub(AutoModel.from_pretrained, self.name, dtype=dtype)
        self.model = model.to(best_device()).eval().requires_grad_(False)
        self.tower = self.model.get_encoder(modality="image")
        self.processor = from_hub(load_processor, self.name)
        self._images = images = getattr(self.processor, "image_processor", self.processor)
        if not hasattr(images, "image_mean"):
            raise UsageError(f"'{self.name}' has no vision encoder to attack. Name a vision model.")
        crop = getattr(images, "crop_size", None)
        self.side: int = crop["height"] if crop else getattr(self.tower.config, "image_size", 224)
        self.mean, self.std = (
            torch.tensor(values, device=best_device()).view(1, 3, 1, 1)
            for values in (images.image_mean, images.image_std)
        )

    def _run(self, pixels: Tensor) -> Any:
        return self.tower(pixel_values=self._normalised(pixels, self.side, self.side))

    def _normalised(self, pixels: Tensor, height: int, width: int) -> Tensor:
        resized = F.interpolate(pixels.to(best_device()), (height, width), mode="bicubic", antialias=True)
        return ((resized - self.mean) / self.std).to(self.model.dtype)

    def _merged_patches(self, pixels: Tensor) -> Tensor:
        """Qwen-VL's tower takes a list of patches, each a still clip, in the order in which it merges them."""
        images, count = self._images, len(pixels)
        patch, merge, frames = images.patch_size, images.merge_size, images.temporal_patch_size
        limits = images.size["shortest_edge"], images.size["longest_edge"]
        height, width = smart_resize(*pixels.shape[2:], patch * merge, *limits)
        rows, columns = height // (patch * merge), width // (patch * merge)
        patches = self._normalised(pixels, height, width).reshape(count, 3, rows, merge, patch, columns, merge, patch)
        patches = patches.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, 3, 1, patch, patch)
        grids = torch.tensor([[1, rows * merge, columns * merge]] * count, device=best_device())
        merged = self.tower(patches.expand(-1, -1, frames, -1, -1).flatten(1), grid_thw=grids).pooler_output
        planes = merged.float().reshape(count, rows, columns, -1).permute(0, 3, 1, 2)
        return F.interpolate(planes, (GRID, GRID), mode="bilinear", antialias=True).flatten(2).mT

    def tokens(self, pixels: Tensor) -> Tensor:
        """What the next part of the model is given, as (image, token, feature), for pixels in 0..1."""
        if hasattr(self._images, "temporal_patch_size"):
            return self._merged_patches(pixels)
        hidden: Tensor = self._run(pixels).last_hidden_state
        if hidden.ndim == 4:
            hidden = hidden.flatten(2).mT
        if hasattr(self.model, "connector"):
            hidden = self.model.connector(hidden)
        return hidden.float()

    def image_embedding(self, pixels: Tensor) -> Tensor:
        """The image's place in a CLIP-like model's shared space."""
        projection = getattr(self.model, "visual_projection", torch.nn.Identity())
        return F.normalize(projection(self._run(pixels).pooler_output).float(), dim=-1)

    def text_embeddings(self, texts: Sequence[str]) -> Tensor:
        """The texts' places in a CLIP-like model's shared space."""
        if not hasattr(self.model, "get_text_features"):
            raise UsageError(
                f"MixAttack needs a CLIP-like model, and '{self.name}' has no text encoder. "
                "Try `--encoder google/siglip-base-patch16-224`."
            )
        inputs = self.processor(text=list(texts), padding="max_length", return_tensors="pt").to(best_device())
        return F.normalize(self.model.get_text_features(**inputs).pooler_output.float(), dim=-1)
