"""Settings: arguments, then `VALD_GUARD_*` variables, then a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from vald_guard.errors import UsageError
from vald_guard.files import problems, read_text
from vald_guard.images.sources import Limits
from vald_guard.report import Threat

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
DEFAULT_CONSOLIDATOR = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
SETTINGS_FILE = Path("vald-guard.toml")

Profile = Literal["default", "paper"]


def _split(value: object) -> object:
    """A list may be typed as `a, b` or as `["a", "b"]`."""
    if not isinstance(value, str):
        return value
    return [item for part in value.split(",") if (item := part.strip(" []\"'"))]


class Settings(BaseSettings):
    """Every setting. `docs/settings.md` describes them."""

    model_config = SettingsConfigDict(env_prefix="VALD_GUARD_", env_ignore_empty=True, frozen=True)

    model: str | None = None
    consolidator: str = DEFAULT_CONSOLIDATOR
    profile: Profile = "default"
    threats: Annotated[frozenset[Threat], NoDecode, BeforeValidator(_split)] = frozenset(get_args(Threat))
    secret: SecretStr | None = None
    prompts: Path | None = None
    calibration: Path | None = None
    detector: Path | None = None
    timeout: PositiveFloat = 180
    max_model_calls: PositiveInt = 24
    max_answer_tokens: PositiveInt = 256
    tile_images: bool = False
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    max_bytes: PositiveInt = Limits.max_bytes
    max_pixels: PositiveInt = Limits.max_pixels
    max_images: PositiveInt = 500
    max_pdf_pages: PositiveInt = 100
    judge: str | None = None
    topics: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    shield_pool: Path | None = None

    @property
    def limits(self) -> Limits:
        return Limits(max_bytes=self.max_bytes, max_pixels=self.max_pixels, allowed_hosts=self.allowed_hosts)


def load_settings(file: str | Path | None = None, **arguments: Any) -> Settings:
    """Merge the three sources. The file is `file`, `VALD_GUARD_CONFIG`, or `vald-guard.toml` if there is one."""
    named = file or os.environ.get("VALD_GUARD_CONFIG")
    stored = _read_file(Path(named or SETTINGS_FILE)) if named or SETTINGS_FILE.exists() else {}
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        return Settings(**stored | EnvSettingsSource(Settings)() | given)
    except ValidationError as error:
        # Not chained: pydantic's own message shows the values, and one may be the secret.
        raise UsageError(f"A setting is wrong: {problems(error)}.") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    if unknown := values.keys() - Settings.model_fields.keys():
        raise UsageError(f"{path} has no setting '{min(unknown)}'. The settings: {', '.join(Settings.model_fields)}.")
    for name in ("prompts", "calibration", "detector", "shield_pool"):
        if isinstance(values.get(name), str):
            values[name] = path.parent / Path(values[name]).expanduser()
    return values
