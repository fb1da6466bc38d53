"""Prompt files: loading, checking and filling them, and quoting untrusted text for them."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from vald_guard.errors import UsageError
from vald_guard.runtime.files import read_text

SHIPPED = Path(str(files("vald_guard.prompts")))
OPTIONAL_VARIABLES = {"support", "context", "source"}

_VARIABLE = re.compile(r"\{ *(\w+) *\}")
_ROLE = re.compile(r"^[ \t]*\[(system|user|assistant)\][ \t]*$", re.MULTILINE | re.IGNORECASE)
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")  # The ones that JSON doesn't escape.
# The shapes of special tokens: <|im_end|>, <image>, </s>, [INST], and Ollama's [img-0].
_TOKEN_START = re.compile(r"<(?=[^\s<>]{1,48}>)|\[(?=(?:/?[A-Z_]{3,24}|img(?:-\d+)?)\])")


def defang(text: str) -> str:
    """The same words, with a space in anything that a tokenizer could take for a special token."""
    return _TOKEN_START.sub(r"\g<0> ", text.encode(errors="replace").decode())


def quote(text: str) -> str:
    """Untrusted text as one quoted line that can't close its quotes or become a special token."""
    return json.dumps(_LINE_BREAK.sub("\n", defang(text)), ensure_ascii=False)


@dataclass(frozen=True)
class Prompt:
    """A template. `{name}` is a variable, other braces are text, and a line such as `[user]` starts a turn."""

    source: str

    @property
    def variables(self) -> set[str]:
        return set(_VARIABLE.findall(self.source))

    def messages(self, **values: str) -> list[tuple[str, str]]:
        """The turns as (role, text). Values are filled in last and once, so they can't add a turn or a variable."""
        parts = ["user", *_ROLE.split(self.source)]
        return [
            (role.lower(), _VARIABLE.sub(lambda match: values[match[1]], text.strip()))
            for role, text in zip(parts[::2], parts[1::2], strict=True)
            if text.strip()
        ]

    def text(self, **values: str) -> str:
        return "\n\n".join(text for _, text in self.messages(**values))


class Prompts:
    """The shipped prompts by name, with those in `folder` taking their place."""

    def __init__(self, folder: Path | None = None) -> None:
        self._prompts = {path.stem: Prompt(read_text(path)) for path in sorted(SHIPPED.glob("*.txt"))}
        if folder is None:
            return
        paths = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == ".txt")
        for path in folder.glob("*"):
            if path.stem in self._prompts.keys() - {found.stem for found in paths}:
                raise UsageError(f"{path} would not be used. Save it as plain text, named {path.stem}.txt.")
        if not paths:
            raise UsageError(f"{folder} holds no prompt files. Make some with `vald-guard prompts export {folder}`.")
        for path in paths:
            self.replace(path.stem, read_text(path), origin=str(path))

    def __getitem__(self, name: str) -> Prompt:
        return self._prompts[name]

    @property
    def names(self) -> list[str]:
        return list(self._prompts)

    def replace(self, name: str, source: str, *, origin: str) -> None:
        """Use `source` for one prompt. It needs the shipped prompt's variables; `origin` names it in errors."""
        if name not in self._prompts:
            raise UsageError(f"{origin} is not a prompt that the guard uses. The names: {', '.join(self.names)}.")
        if not source.strip():
            raise UsageError(f"{origin} is empty. Write the prompt, or delete the file to use the shipped one.")
        prompt, known = Prompt(source), Prompt(read_text(SHIPPED / f"{name}.txt")).variables
        if unknown := prompt.variables - known:
            offered = ", ".join(f"{{{variable}}}" for variable in sorted(known)) or "none"
            raise UsageError(f"{origin} has the unknown variable {{{min(unknown)}}}. Its variables: {offered}.")
        if missing := known - OPTIONAL_VARIABLES - prompt.variables:
            raise UsageError(f"{origin} lacks the variable {{{min(missing)}}}. Put it back.")
        self._prompts[name] = prompt
