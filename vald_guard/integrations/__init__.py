"""The guard inside LangChain agents, LangGraph graphs and chat models."""
