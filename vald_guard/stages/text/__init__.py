"""The text screen: jailbreaks, injected instructions and scaling attacks."""
