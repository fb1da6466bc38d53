"""VALD's early detector: how far the views drift from the image in the model's own vision encoder."""

import numpy as np

from vald_guard.images.keyed import Key
from vald_guard.images.picture import Picture
from vald_guard.images.views import paper_views
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.stages.noise.measurement import Measurement


class EncoderDrift:
    def __init__(self, model: HuggingFaceChat, key: Key) -> None:
        self.name = f"hf:{model.model}"
        self._model = model
        self._key = key

    def measure(self, picture: Picture) -> Measurement:
        """The mean cosine distance between the image and its views."""
        checkpoint = self._model.load()
        views = paper_views(picture.pixels, self._key.rng("views", picture.digest))
        vectors = np.concatenate(
            [checkpoint.embed_images([picture.pixels]), *(checkpoint.embed_images([view.pixels]) for view in views)]
        )
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return Measurement(float(1 - (vectors[1:] @ vectors[0]).mean()))
