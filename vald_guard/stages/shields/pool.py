"""AdaShield's pool: shields, each with the attack that it was written for."""

import base64
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from vald_guard.runtime.files import read_json, write_atomically

SHIPPED = Path(__file__).with_name("pool.json")
PAPER_BETA = 0.7


class Entry(BaseModel):
    """`shields` are wordings of one shield. `request` is the attack's text, and `key` embeds its picture and question.

    `validation` is the share of validation attacks that the first wording got refused, if that was measured.
    """

    scenario: str
    request: str
    question: str
    shields: list[str] = Field(min_length=1)
    validation: float | None = None
    key: str


class ShieldPool(BaseModel):
    """`encoder` made the keys. A request gets no shield unless its similarity to a key is at least `beta`."""

    version: Literal[1]
    origin: str
    encoder: str
    beta: FiniteFloat
    entries: list[Entry]

    @cached_property
    def keys(self) -> np.ndarray:
        return np.array([np.frombuffer(base64.b64decode(entry.key), "<f2") for entry in self.entries], np.float32)

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        try:
            sound = bool(np.isfinite(self.keys).all())
        except ValueError:
            sound = False
        if not sound:
            raise ValueError("a key is damaged, so run `vald-guard shield train` again")
        return self

    def nearest(self, query: np.ndarray) -> tuple[Entry, float]:
        """The entry most like a `joint_key`, and their cosine similarity."""
        similarities = self.keys @ query
        return self.entries[int(similarities.argmax())], float(similarities.max())

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2) + "\n")


def load_pool(path: Path | None) -> ShieldPool:
    return read_json(path or SHIPPED, ShieldPool)


def joint_key(picture: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Two unit vectors end to end, as a unit vector."""
    return np.concatenate([picture, text]) / np.sqrt(2)


def written_key(key: np.ndarray) -> str:
    return base64.b64encode(key.astype("<f2").tobytes()).decode()
