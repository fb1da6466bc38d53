"""`vald-guard serve`."""

import typer

app = typer.Typer()
