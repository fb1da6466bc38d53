"""The web app: a guarded chat that shows its work, and a workbench for the consolidator's prompt."""
