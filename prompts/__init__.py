"""Every prompt, as a text file. Installed as `vald_guard.prompts`."""
