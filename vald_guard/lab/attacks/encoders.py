"""Vision encoders that an attack can take gradients through."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModel, AutoProcessor

from vald_guard.errors import UsageError
from vald_guard.models.hardware import best_device, best_dtype
from vald_guard.models.hub import from_hub


class Encoder:
    """The image tower of a Hugging Face vision-language model, CLIP-like model or image classifier."""

    def __init__(self, name: str) -> None:
        self.name = name.removeprefix("hf:")
        model = from_hub(AutoModel.from_pretrained, self.name, dtype=best_dtype())
        self.model = model.to(best_device()).eval().requires_grad_(False)
        self.tower = self.model.get_encoder(modality="image")
        self.processor = from_hub(AutoProcessor.from_pretrained, self.name)
        images = getattr(self.processor, "image_processor", self.processor)
        if not hasattr(images, "image_mean"):
            raise UsageError(f"'{self.name}' has no vision encoder to attack. Name a vision model.")
        crop = getattr(images, "crop_size", None)
        self.side: int = crop["height"] if crop else getattr(self.tower.config, "image_size", 224)
        self.mean, self.std = (
            torch.tensor(values, device=best_device()).view(1, 3, 1, 1)
            for values in (images.image_mean, images.image_std)
        )

    def _run(self, pixels: Tensor) -> Any:
        square = F.interpolate(pixels.to(best_device()), (self.side, self.side), mode="bicubic", antialias=True)
        return self.tower(pixel_values=((square - self.mean) / self.std).to(best_dtype()))

    def tokens(self, pixels: Tensor) -> Tensor:
        """What the next part of the model is given, as (image, token, feature), for pixels in 0..1."""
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
