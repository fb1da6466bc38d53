"""AdaShield's shield prompts, and choosing among them."""
