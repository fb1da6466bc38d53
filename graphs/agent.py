"""A guarded chat agent, for `langgraph dev`. `VALD_GUARD_MODEL` names its model, which is a local one by default."""

from langchain.agents import create_agent

from vald_guard import Guard, ValdGuardMiddleware

guard = Guard()
graph = create_agent(guard.models.vision, middleware=[ValdGuardMiddleware(guard)])
