"""`vald-guard shield`."""

import typer

app = typer.Typer()
