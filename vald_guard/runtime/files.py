"""Reading the text files that users write or keep, and writing ours safely."""

import codecs
import json
import logging
import secrets
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, ValidationError

from vald_guard.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)

logger = logging.getLogger(__name__)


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
    except OSError as error:
        error.filename = str(path)  # A failed write names no file, and the draft's name would mean nothing.
        raise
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
    return list(read_numbered_lines(path, model).values())


def read_numbered_lines(path: Path, model: type[Model]) -> dict[int, Model]:
    """One record per line, by its number. Blank lines are skipped, and keys may be in any case.

    A key that looks like a misspelt field is an error. Any other is the user's own, and is named in a warning.
    """
    fields = {name: name for name in model.model_fields}
    for name, field in model.model_fields.items():
        if isinstance(field.validation_alias, AliasChoices):
            fields |= dict.fromkeys(map(str, field.validation_alias.choices), name)
    records, unused = {}, set()
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                given = _given(line, fields)
                records[number] = model.model_validate(given)
                unused |= given.keys() - fields.keys()
        except ValueError as error:
            cause = problems(error) if isinstance(error, ValidationError) else error
            raise UsageError(f"{path}, line {number}, can't be used: {cause}.") from error
    if unused:
        logger.warning("%s has keys that aren't used: %s.", path, ", ".join(map(json.dumps, sorted(unused))))
    return records


def _given(line: str, fields: dict[str, str]) -> dict[str, Any]:
    """The line's values by field. `fields` maps each name that a field goes by to the field."""
    try:
        pairs = json.loads(line, object_pairs_hook=tuple)  # A dict would hide a repeated key.
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} (column {error.colno}). Write one JSON object on each line") from error
    if not isinstance(pairs, tuple):
        raise ValueError("it is not an object. Write one JSON object on each line")
    given: dict[str, Any] = {}
    for key, value in pairs:
        name = fields.get(key.strip().lower(), key)
        if given.setdefault(name, value) != value and name in fields:
            raise ValueError(f'it gives "{name}" twice, with different values. Keep one')
    missing = [name for name, field in fields.items() if field not in given]
    for key in sorted(given.keys() - fields.keys()):
        word = key.strip().lower()
        shuffled = [name for name in missing if sorted(name) == sorted(word)]  # Too short to look alike otherwise.
        if meant := shuffled or get_close_matches(word, missing, cutoff=0.8):
            raise ValueError(f'{json.dumps(key)} is not a field. Write "{meant[0]}", or a name that is less like it')
    return given
