"""The guard's graph, for `langgraph dev`. Settings come from `VALD_GUARD_*` variables or `vald-guard.toml`."""

from vald_guard import Guard

graph = Guard().graph
