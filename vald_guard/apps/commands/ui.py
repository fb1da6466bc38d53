"""`vald-guard ui`."""

import typer

app = typer.Typer()
