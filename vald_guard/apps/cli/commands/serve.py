"""`vald-guard serve`."""

from typing import Annotated, Any, Literal

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import err, plain
from vald_guard.runtime.extras import require_extra

app = typer.Typer()


def _limit(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Limits")


@app.command()
@options.guard_options()
def serve(
    given: options.GuardOptions,
    upstream: Annotated[
        str | None, typer.Option(help="A base URL that ends in /v1. Without one, the embedded model is served.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="127.0.0.1 by default. Beyond loopback, it needs a key.")] = None,
    port: Annotated[int | None, typer.Option(help="8000 by default.")] = None,
    api_key: Annotated[str | None, typer.Option(help="The key that clients must send. Or VALD_GUARD_API_KEY.")] = None,
    upstream_key: Annotated[
        str | None, typer.Option(help="The key to send upstream. Or VALD_GUARD_UPSTREAM_KEY.")
    ] = None,
    mode: Annotated[Literal["enforce", "monitor"], typer.Option(help="Monitoring changes nothing.")] = "enforce",
    allow_unchecked: Annotated[
        str, typer.Option(help="Kinds of block to let by: any of file_id,storage,video,pdf,file,unknown.")
    ] = "",
    max_body_bytes: Annotated[int | None, _limit("A larger request gets 413.")] = None,
    max_messages: Annotated[int | None, _limit("A request with more gets 413.")] = None,
    max_concurrent: Annotated[int | None, _limit("Requests whose images are checked at a time.")] = None,
    max_queue: Annotated[int | None, _limit("Requests that may wait for that. More get 429.")] = None,
    max_requests: Annotated[int | None, _limit("Open requests of any kind. More get 429.")] = None,
    upstream_timeout: Annotated[float | None, _limit("Seconds for which the upstream may be silent.")] = None,
) -> None:
    """Run an OpenAI-compatible gateway that checks every image on its way to a model."""
    require_extra("gateway")
    from vald_guard.apps.gateway import server
    from vald_guard.apps.gateway.settings import GatewaySettings

    settings = GatewaySettings.load(
        upstream=upstream,
        host=host,
        port=port,
        api_key=api_key,
        upstream_key=upstream_key,
        upstream_timeout=upstream_timeout,
        max_body_bytes=max_body_bytes,
        max_messages=max_messages,
        max_concurrent=max_concurrent,
        max_queue=max_queue,
        max_requests=max_requests,
    )
    with server.bind(settings) as bound:
        from vald_guard.apps.gateway.app import create_app
        from vald_guard.guard import Guard
        from vald_guard.runtime.memory import keep_heap_small

        keep_heap_small()
        guard = Guard(**given)
        kinds: list[Any] = allow_unchecked.replace(",", " ").split()
        gateway = create_app(guard, settings, mode=mode, allow_unchecked=kinds)
        name = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = plain(f"The gateway is at http://{name}:{bound.getsockname()[1]}/v1")
        server.run(gateway, bound, lambda: err.print(address, soft_wrap=True))
