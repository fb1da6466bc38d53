"""A CLIP-like model's embeddings of pictures and of text."""

from typing import Any

import numpy as np
from PIL import Image

from vald_guard.errors import ModelError
from vald_guard.models.hub import from_hub, once
from vald_guard.runtime.locks import Lock

CLIP_MODEL = "google/siglip-base-patch16-224"

_IN_USE = Lock()


@once
def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoProcessor

    from vald_guard.models.hardware import best_device, best_dtype

    model = from_hub(AutoModel.from_pretrained, name, dtype=best_dtype())
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        raise ModelError(f"'{name}' doesn't embed both pictures and text. Name a CLIP or SigLIP model.")
    return model.to(best_device()).eval(), from_hub(AutoProcessor.from_pretrained, name)


class Clip:
    """Gives unit vectors. The model loads on first use."""

    def __init__(self, name: str = CLIP_MODEL) -> None:
        self.name = name

    def picture(self, image: Image.Image) -> np.ndarray:
        model, processor = _load(self.name)
        # Processors take a picture 1 or 3 pixels high for planes of colour.
        image = image.resize((max(4, image.width), max(4, image.height)))
        inputs = processor.image_processor(images=image, return_tensors="pt")
        return _embed(model.get_image_features, inputs.to(model.device, model.dtype))

    def text(self, words: str) -> np.ndarray:
        model, processor = _load(self.name)
        length = model.config.text_config.max_position_embeddings
        with _IN_USE:
            # SigLIP was trained on text padded to full length, and reads its last token.
            inputs = processor.tokenizer(
                words.encode(errors="replace").decode(),
                padding="max_length",
                truncation=True,
                max_length=length,
                return_tensors="pt",
            )
        return _embed(model.get_text_features, inputs.to(model.device))


def _embed(features: Any, inputs: Any) -> np.ndarray:
    import torch

    with _IN_USE, torch.inference_mode():
        vector: np.ndarray = features(**inputs).pooler_output[0].float().cpu().numpy()
    return vector / np.linalg.norm(vector)
