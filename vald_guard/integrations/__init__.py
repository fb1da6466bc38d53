"""The guard inside LangChain agents, LangGraph graphs and chat models.

`conversation` is what they share. It finds attachments (`walking`, `shapes`), checks each once (`inspection`), judges
their text beside the user's words (`review`), and writes the blocks that take their place (`dialects`).
"""
