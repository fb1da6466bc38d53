"""The policy that one run of an agent, a graph or a chain brings in its config."""

from langchain_core.runnables import RunnableConfig, ensure_config

from vald_guard.errors import UsageError
from vald_guard.settings import Policy

CONFIG_KEY = "vald_guard_policy"


def run_policy(config: RunnableConfig | None = None) -> Policy | None:
    """Only a `Policy` object counts: a graph server's clients can send plain data in the config, but not that."""
    policy = ensure_config(config).get("configurable", {}).get(CONFIG_KEY)
    if not isinstance(policy, Policy | None):
        raise UsageError(f"`{CONFIG_KEY}` in the config is a {type(policy).__name__}. Pass a `Policy`.")
    return policy
