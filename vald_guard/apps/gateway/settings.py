"""The gateway's own settings."""

import ipaddress
from typing import Any, Self

import httpx
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from vald_guard.errors import UsageError
from vald_guard.runtime.files import problems


class GatewaySettings(BaseSettings):
    """From arguments, then `VALD_GUARD_*` variables. `docs/gateway.md` describes them."""

    model_config = SettingsConfigDict(
        env_prefix="VALD_GUARD_",
        env_ignore_empty=True,
        frozen=True,
        str_strip_whitespace=True,  # A key from a file or a cluster's secret often ends in a line break.
    )

    upstream: str | None = Field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    api_key: SecretStr | None = None
    upstream_key: SecretStr | None = None
    upstream_timeout: PositiveFloat | None = None
    max_body_bytes: PositiveInt = 150_000_000
    max_messages: PositiveInt = 10_000
    max_concurrent: PositiveInt = 8
    max_queue: NonNegativeInt = 64
    max_requests: PositiveInt = 512

    @classmethod
    def load(cls, **arguments: Any) -> Self:
        try:
            settings = cls(**{name: value for name, value in arguments.items() if value not in (None, "")})
        except ValidationError as error:
            # Not chained: pydantic's own message shows the values, and one may be a key.
            raise UsageError(f"A setting is wrong: {problems(error)}.") from None
        if settings.upstream and not _is_base_url(settings.upstream):
            raise UsageError("`--upstream` must be an http(s) base URL, such as http://localhost:11434/v1.")
        if not settings.api_key and not is_loopback(settings.host):
            raise UsageError(
                f"Other machines could reach {settings.host}, so the gateway needs an API key there. "
                "Set VALD_GUARD_API_KEY, or leave out `--host`."
            )
        return settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_base_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
