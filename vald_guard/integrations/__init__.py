"""The guard inside LangChain agents, LangGraph graphs and chat models: thin layers over `messages.conversation`."""
