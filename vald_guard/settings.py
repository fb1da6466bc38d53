"""Settings: arguments, then `VALD_GUARD_*` variables, then a TOML file."""

import inspect
import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from vald_guard.errors import UsageError
from vald_guard.images.sources import Limits
from vald_guard.report import Decision, Threat
from vald_guard.runtime.files import problems, read_text

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
DEFAULT_CONSOLIDATOR = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
SETTINGS_FILE = Path("vald-guard.toml")

Profile = Literal["default", "paper"]
PdfForm = Literal["auto", "pdf", "images", "text"]
OnText = Literal["block", "shield", "report"]
OnAttack = Literal["recover", "block"]
Sensitivity = Literal["low", "medium", "high"]
Overrule = Callable[[Decision], Decision | None]


def _split(value: object) -> object:
    """A list may be typed as `a, b` or as `["a", "b"]`."""
    if not isinstance(value, str):
        return value
    listed = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    items = [item for part in listed.split(",") if (item := part.strip(" \"'"))]
    if not items and value != "[]":  # A blank that a script left must not turn every threat off.
        raise ValueError("it is blank, and an empty list is written []")
    return items


def _host(entry: str) -> str:
    """A host may be typed as a URL."""
    return entry.split("://")[-1].partition("/")[0]


def _lines(value: object) -> object:
    """Sentences have commas, so they are typed one on each line, or as `["a", "b"]`."""
    if not isinstance(value, str):
        return value
    if re.match(r'\s*\[\s*["\'\]]', value):
        try:
            return json.loads(value)
        except ValueError:
            raise ValueError('a list is written ["One sentence.", "Another."], with double quotes') from None
    return [line for line in value.splitlines() if line.strip()]


def _sentence(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise ValueError("a sentence needs at least one word")
    return text


Sentences = Annotated[tuple[Annotated[str, AfterValidator(_sentence)], ...], NoDecode, BeforeValidator(_lines)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], NoDecode, BeforeValidator(_split)]
# Absolute, so that the settings mean the same in a worker and after the app changes its folder.
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class _PolicySettings(BaseModel):
    on_injection: OnText = "block"
    on_jailbreak: OnText = "block"
    on_attack: OnAttack = "recover"
    sensitivity: Sensitivity = "medium"
    trusted_text: Sentences = ()


class Policy(_PolicySettings, frozen=True, extra="forbid"):  # type: ignore[misc]
    """What the guard may do about what it finds. `docs/policy.md` describes the fields.

    A call or an integration that is given one uses the fields that it sets, and the guard's own for the rest.
    """

    overrule: Overrule | None = None

    def __init__(self, **fields: Any) -> None:
        if inspect.iscoroutinefunction(fields.get("overrule")):
            raise UsageError("`overrule` is called, not awaited. Pass a plain function.")
        try:
            super().__init__(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise UsageError(f"The policy is wrong: {problems(error)}.") from None

    def most_for(self, threat: Threat) -> OnText:
        return self.on_injection if threat == "injection" else self.on_jailbreak if threat == "jailbreak" else "block"

    def updated(self, other: "Policy | None") -> "Policy":
        if other is None:
            return self
        if not isinstance(other, Policy):
            raise UsageError(f"The policy is a {type(other).__name__}. Pass a `Policy`.")
        return self.model_copy(update={name: getattr(other, name) for name in other.model_fields_set})


class Settings(BaseSettings, _PolicySettings):
    """Every setting. `docs/settings.md` describes them."""

    model_config = SettingsConfigDict(env_prefix="VALD_GUARD_", env_ignore_empty=True, frozen=True)

    model: str | None = None
    consolidator: str = DEFAULT_CONSOLIDATOR
    profile: Profile = "default"
    threats: Annotated[frozenset[Threat], NoDecode, BeforeValidator(_split)] = frozenset(get_args(Threat))
    secret: SecretStr | None = None
    prompts: Location | None = None
    calibration: Location | None = None
    detector: Location | None = None
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 180
    max_model_calls: PositiveInt = 24
    max_answer_tokens: PositiveInt = 256
    tile_images: bool = False
    allowed_hosts: Hosts = ()
    max_bytes: PositiveInt = Limits.max_bytes
    max_pixels: PositiveInt = Limits.max_pixels
    max_memory: PositiveInt | None = None
    max_images: PositiveInt = 500
    max_pdf_pages: PositiveInt = 100
    pdf_as: PdfForm = "auto"
    judge: str | None = None
    topics: Names = ()
    shield_pool: Location | None = None
    text_model: Location | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """Keywords that give a `Guard` these settings. They hold the secret itself."""
        return dict(self) | {"secret": self.secret and self.secret.get_secret_value()}

    @property
    def policy(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in _PolicySettings.model_fields})

    @property
    def limits(self) -> Limits:
        return Limits(max_bytes=self.max_bytes, max_pixels=self.max_pixels, allowed_hosts=self.allowed_hosts)


def load_settings(config: str | Path | None = None, **arguments: Any) -> Settings:
    """Merge the three sources. The file is `config`, `VALD_GUARD_CONFIG`, or `vald-guard.toml` if there is one."""
    # A variable from a file with Windows line ends has a carriage return at its end.
    named = config or os.environ.get("VALD_GUARD_CONFIG", "").strip()
    stored = _read_file(Path(named or SETTINGS_FILE).expanduser()) if named or SETTINGS_FILE.exists() else {}
    variables = {name: value.strip() for name, value in EnvSettingsSource(Settings)().items()}
    given = {name: value for name, value in arguments.items() if value is not None}
    _check_names(given, "The guard")
    try:
        return Settings(**stored | variables | given)
    except ValidationError as error:
        # Not chained: pydantic's own message shows the values, and one may be the secret.
        raise UsageError(f"A setting is wrong: {problems(error)}.") from None


def _check_names(values: dict[str, Any], origin: str) -> None:
    if unknown := values.keys() - Settings.model_fields.keys():
        raise UsageError(f"{origin} has no setting '{min(unknown)}'. The settings: {', '.join(Settings.model_fields)}.")


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and a Windows path in single ones."
        ) from error
    _check_names(values, str(path))
    for name in ("prompts", "calibration", "detector", "shield_pool", "text_model"):
        if isinstance(values.get(name), str):
            values[name] = path.parent / Path(values[name]).expanduser()
    return values
