"""Reading the text files that users write or keep, and writing ours safely."""

import codecs
import secrets
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from vald_guard.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path) -> str:
    """The file's text, with any byte-order mark dropped and line ends made `\\n`."""
    try:
        data = path.read_bytes()
        # Windows PowerShell's `>` and Notepad's "Unicode" write UTF-16.
        encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}. Check the path.") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, so that an interruption never leaves half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")  # Its own name, since two writers may overlap.
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def problems(error: ValidationError) -> str:
    """Pydantic's complaints as one line, without the values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ") for item in error.errors()[:3]
    )


def read_json(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(read_text(path))
    except ValidationError as error:
        raise UsageError(f"{path} can't be used: {problems(error)}.") from error


def read_json_lines(path: Path, model: type[Model]) -> list[Model]:
    """One record per line. Blank lines are skipped."""
    records = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                records.append(model.model_validate_json(line))
        except ValidationError as error:
            raise UsageError(
                f"{path}, line {number}, can't be used: {problems(error)}. Write one JSON object on each line."
            ) from error
    return records
