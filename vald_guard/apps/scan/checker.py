"""What a worker does: check one batch of files."""

import json
import secrets
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import SecretStr

from vald_guard.errors import GuardFailure, ImageError
from vald_guard.settings import Settings

if TYPE_CHECKING:
    from vald_guard.guard import Guard

Result = dict[str, Any]
"""`file` with the fields of its report, or `file` and `error`."""


@dataclass(frozen=True)
class Checker:
    """Travels to the workers with each batch. Relative paths start at `folder`, since a worker has its own."""

    settings: Settings
    text: str
    folder: Path

    @classmethod
    def here(cls, settings: Settings, text: str = "") -> Self:
        """Every worker gets the same key, so that a verdict doesn't depend on who made it."""
        secret = settings.secret or SecretStr(secrets.token_hex(32))
        return cls(settings.model_copy(update={"secret": secret}), text, Path.cwd())

    def __call__(self, files: list[str]) -> list[Result]:
        """A file that can't be checked gets an error. A guard that can't start raises."""
        guard = _warm_guard(self.settings)
        return [{"file": file, **self._check(guard, file)} for file in files]

    def _check(self, guard: "Guard", file: str) -> Result:
        try:
            return dict(json.loads(guard.check(self.folder / file, self.text).model_dump_json()))
        except (ImageError, GuardFailure) as error:
            return {"error": str(error)}


@lru_cache(maxsize=1)
def _warm_guard(settings: Settings) -> "Guard":
    from vald_guard.guard import Guard  # The process that only hands out batches never needs it.

    guard = Guard(**settings.arguments)
    guard.warm_up(screens_only=True)
    return guard
