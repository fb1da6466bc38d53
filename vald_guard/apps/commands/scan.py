"""`vald-guard scan`."""

import typer

app = typer.Typer()
