"""The optional parts of the install."""

from importlib.util import find_spec

from vald_guard.errors import UsageError

EXTRAS = {
    "lab": ("jinja2", "matplotlib", "sklearn", "scipy"),
    "gateway": ("fastapi", "prometheus_client", "python_multipart", "uvicorn"),
    "ui": ("gradio", "matplotlib"),
    "dask": ("distributed",),
}


def has_extra(extra: str) -> bool:
    return all(find_spec(module) for module in EXTRAS[extra])


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]"'


def require_extra(extra: str) -> None:
    if not has_extra(extra):
        raise UsageError(f"This needs the extra '{extra}'. Run `{install_command(extra)}` in a clone of vald-guard.")
