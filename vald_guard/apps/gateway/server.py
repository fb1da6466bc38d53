"""Running the gateway."""

import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from vald_guard.apps.gateway.settings import GatewaySettings
from vald_guard.errors import UsageError

# Longer than a load balancer's usual 60 s, so that it is never the gateway that closes a connection in use.
KEEP_ALIVE_SECONDS = 75


def bind(settings: GatewaySettings) -> socket.socket:
    """Take the port before the models load, so that a clash shows at once. Connections are refused until `run`."""
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(settings.host, settings.port, 0, socket.SOCK_STREAM)
        )
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise UsageError(
            f"The gateway can't listen on {settings.host}:{settings.port} ({error.strerror}). "
            "Choose another `--host` or `--port`."
        ) from error
    return bound


def server_for(app: ASGIApp) -> uvicorn.Server:
    # An access log would hold query strings, where some clients put their key.
    config = uvicorn.Config(
        app, access_log=False, log_level="warning", ws="none", timeout_keep_alive=KEEP_ALIVE_SECONDS
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, bound: socket.socket, announce: Callable[[], object]) -> None:
    """Serve until SIGTERM or Ctrl-C, and then until the running requests are done."""
    server = server_for(app)
    # After its own clean stop uvicorn raises the signal again, which by default would make that stop look like a kill.
    signal.signal(signal.SIGTERM, server.handle_exit)
    bound.listen()  # So that a client may connect the moment that it is told.
    announce()
    server.run([bound])
