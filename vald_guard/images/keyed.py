"""Secret randomness: unpredictable to an attacker, yet the same each time for the same image."""

import hmac
import secrets

import numpy as np

_PROCESS_SECRET = secrets.token_hex(32)


class Key:
    """Without a `secret`, the key is random and shared by every guard in the process."""

    def __init__(self, secret: str | None = None) -> None:
        self._secret = (secret or _PROCESS_SECRET).encode()

    def sign(self, purpose: str, content: str | bytes) -> str:
        data = content.encode(errors="replace") if isinstance(content, str) else content
        return hmac.digest(self._secret, purpose.encode() + b"\0" + data, "sha256").hex()

    def rng(self, purpose: str, digest: str) -> np.random.Generator:
        """Random numbers for one purpose on one image."""
        return np.random.default_rng(int(self.sign(f"rng {purpose}", digest), 16))
