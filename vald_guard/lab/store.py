"""Results kept on disk, so that an interrupted run resumes and a repeated one is free."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from vald_guard.runtime.files import read_json, write_atomically

Result = TypeVar("Result", bound=BaseModel)


class Store:
    """One small JSON file per result, named by a hash of everything that the result depends on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def fetch(self, key: object, kind: type[Result], compute: Callable[[], Result]) -> Result:
        name = hashlib.sha256(json.dumps([kind.__name__, key], sort_keys=True, default=str).encode()).hexdigest()
        path = self._folder / f"{name[:32]}.json"
        if path.exists():
            return read_json(path, kind)
        result = compute()
        write_atomically(path, result.model_dump_json())
        return result
