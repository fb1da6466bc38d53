"""Running a Hugging Face checkpoint. Importing this imports torch and transformers."""

import atexit
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    TextIteratorStreamer,
)

from vald_guard.errors import ModelError
from vald_guard.models.hardware import best_device, dtype_for
from vald_guard.models.hub import EXIT_SECONDS, from_hub
from vald_guard.models.processors import load_processor
from vald_guard.runtime.deadline import CURRENT, in_background
from vald_guard.runtime.locks import Lock

OPENINGS = 6
"""How many earlier exchanges' states are kept."""


@dataclass(frozen=True)
class Generation:
    """An answer that is being written in the background."""

    streamer: Iterator[str]
    outcome: Future[tuple[int, int]]

    def pieces(self) -> Iterator[str]:
        started = False
        for piece in self.streamer:
            if piece := piece if started else piece.lstrip():
                started = True
                yield piece

    def tokens(self) -> tuple[int, int]:
        """The tokens read and written. Raises whatever stopped the generation."""
        return self.outcome.result()


class Checkpoint:
    """Weights with their processor. It does one thing at a time, since one call already uses the whole device."""

    def __init__(self, name: str) -> None:
        self.name = name
        config = from_hub(AutoConfig.from_pretrained, name)
        self.sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        self.processor = from_hub(load_processor if self.sees else AutoTokenizer.from_pretrained, name)
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        if not self.processor.chat_template:
            raise ModelError(f"'{name}' has no chat template, so it can't answer. Name an instruction-tuned model.")
        loader = AutoModelForImageTextToText if self.sees else AutoModelForCausalLM
        self.model = from_hub(loader.from_pretrained, name, dtype=dtype_for(config.dtype)).to(best_device()).eval()
        special = [token for token in self.tokenizer.get_added_vocab() if len(token.strip()) > 1]
        self._special = re.compile("|".join(map(re.escape, special)) or r"(?!)")
        self._lock = Lock()
        self._exiting = False
        self._read_ahead = lru_cache(OPENINGS)(self._read)
        atexit.register(self._stop)

    def require_vision(self) -> None:
        if not self.sees:
            raise ModelError(f"'{self.name}' is a text-only model and can't see images. Name a vision model.")

    def generate(
        self,
        conversation: list[dict[str, Any]],
        images: list[Image.Image],
        *,
        max_tokens: int,
        temperature: float,
        stop: list[str] | None,
        tile_images: bool,
        abandoned: threading.Event,
    ) -> Generation:
        """Start an answer. It stops early once `abandoned` is set or the caller's deadline has passed."""
        deadline = CURRENT.get()
        streamer = TextIteratorStreamer(self.tokenizer, skip_prompt=True, skip_special_tokens=True)

        def unwanted(*_: object, **__: object) -> bool:
            return self._exiting or abandoned.is_set() or (deadline is not None and not deadline.remaining)

        def write() -> tuple[int, int]:
            inputs = self._inputs(conversation, images, tile_images)
            read = inputs["input_ids"].shape[1]
            self._check_length(read)
            if self._prompt(conversation, reply=True).rstrip().endswith("<think>"):
                streamer.on_finalized_text("<think>")  # Or nothing would mark what follows as thinking.
            sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
            output = self.model.generate(
                **inputs,
                **sampling,
                **self._opening(conversation, inputs["input_ids"][0].tolist()),
                **({"stop_strings": stop, "tokenizer": self.tokenizer} if stop else {}),
                max_new_tokens=max_tokens,
                max_length=None,
                streamer=streamer,
                stopping_criteria=[unwanted],
            )
            return read, output.shape[1] - read

        def run() -> tuple[int, int]:
            try:
                with self._lock, torch.inference_mode():
                    if deadline:
                        deadline.check("The model")
                    # Its tensors are freed within the lock: freeing one while the process exits would abort it.
                    tokens = write()
                if deadline:
                    deadline.check("The model")
                return tokens
            finally:
                streamer.on_finalized_text("", stream_end=True)

        return Generation(streamer, in_background(run))

    def embed_images(self, images: Sequence[Image.Image]) -> np.ndarray:
        """One vector per image from the model's own vision encoder: the mean of its tokens."""
        self.require_vision()
        vectors = []
        with self._lock, torch.inference_mode():
            for image in images:
                inputs = self._inputs([{"role": "user", "content": [{"type": "image"}]}], [image], tile_images=False)
                pixels = {name: value for name, value in inputs.items() if name.startswith(("pixel", "image"))}
                hidden = self.model.get_image_features(**pixels).last_hidden_state
                vectors.append(hidden.float().flatten(0, -2).mean(0).cpu().numpy())
        return np.stack(vectors)

    def _stop(self) -> None:
        self._exiting = True
        self._lock.acquire(timeout=EXIT_SECONDS)

    def _opening(self, conversation: list[dict[str, Any]], tokens: list[int]) -> dict[str, Any]:
        """A text model's state after the earlier exchanges, so that a prompt's examples are read only once.

        It is always built exchange by exchange, so an answer doesn't depend on what was asked before.
        """
        ends = [index + 1 for index, turn in enumerate(conversation[:-1]) if turn["role"] == "assistant"]
        if self.sees or not 0 < len(ends) <= OPENINGS:
            return {}
        texts = [self._prompt(conversation[:end], reply=False) for end in ends]
        openings = [tuple(self.tokenizer.encode(text, add_special_tokens=False)) for text in texts]
        if any(opening != tuple(tokens[: len(opening)]) for opening in openings):
            return {}  # Some templates rewrite earlier turns.
        state = self._read_ahead(*openings)
        return {"cache": deepcopy(state)} if state else {}

    def _read(self, *openings: tuple[int, ...]) -> Any:
        *earlier, whole = openings
        state = deepcopy(self._read_ahead(*earlier)) if earlier else None
        new = torch.tensor([whole[len(earlier[-1]) if earlier else 0 :]], device=best_device())
        return self.model.base_model(new, cache=state, use_cache=True).get("cache")

    def _prompt(self, conversation: list[dict[str, Any]], *, reply: bool) -> str:
        turns = [{"role": turn["role"], "content": self._content(turn["content"])} for turn in conversation]
        options = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        return str(self.processor.apply_chat_template(turns, add_generation_prompt=reply, tokenize=False, **options))

    def _inputs(self, conversation: list[dict[str, Any]], images: list[Image.Image], tile_images: bool) -> Any:
        if images:
            self.require_vision()
        prompt = self._prompt(conversation, reply=True)
        options: dict[str, Any] = {"images": images} if images else {}
        if images and hasattr(self.processor.image_processor, "do_image_splitting"):
            options["do_image_splitting"] = tile_images or best_device().type != "cpu"
        # As in transformers: a processor's template may leave the first token to the tokenizer, as LLaVA's does.
        adds_tokens = self.sees and not (self.tokenizer.bos_token and prompt.startswith(self.tokenizer.bos_token))
        inputs = self.processor(text=[prompt], add_special_tokens=adds_tokens, return_tensors="pt", **options)
        return inputs.to(best_device(), self.model.dtype) if self.sees else inputs.to(best_device())

    def _content(self, parts: list[dict[str, str]]) -> str | list[dict[str, str]]:
        """A turn's parts, with special tokens in its text broken by a space so that they stay text."""
        parts = [
            part | {"text": self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", part["text"])}
            if "text" in part
            else part
            for part in parts
        ]
        return parts if self.sees else "\n".join(part["text"] for part in parts)

    def _check_length(self, tokens: int) -> None:
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if context and tokens >= context:
            raise ModelError(f"The prompt has {tokens} tokens and '{self.name}' takes {context}. Shorten it.")
