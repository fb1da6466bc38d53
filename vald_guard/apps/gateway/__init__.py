"""An OpenAI-compatible server that guards a chat app without a change to its code."""
