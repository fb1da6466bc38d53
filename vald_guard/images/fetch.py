"""Fetching an image URL without letting it reach into a private network."""

import ipaddress
import socket
from functools import cache

import httpx

from vald_guard.errors import ImageError
from vald_guard.images.sources import Limits
from vald_guard.runtime.deadline import CURRENT, Deadline

FETCH_SECONDS = 20
MAX_REDIRECTS = 5

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_tls = cache(httpx.create_ssl_context)  # Reading the certificates takes longer than most downloads.


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet, and so is any IPv4 address wrapped in it."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        wrapped = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None)
        if wrapped:
            return is_public(str(wrapped))
        if ip.is_site_local:
            return False
    elif ip in ipaddress.ip_network("192.0.0.0/24"):  # Python before 3.11.10 calls most of this range global.
        return False
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


def fetch(url: str, limits: Limits) -> bytes:
    """The body at `url`. Errors never repeat the URL, since a stranger wrote it."""
    deadline = Deadline(FETCH_SECONDS, CURRENT.get())
    try:
        return deadline.run(lambda: _follow(httpx.URL(url.strip()), limits, deadline), "The download")
    except (TimeoutError, httpx.TimeoutException) as error:
        raise ImageError("The image URL didn't answer within the time limit. Send the image itself.") from error
    except socket.gaierror as error:
        raise ImageError("The image URL's host name can't be found. Check it, or send the image itself.") from error
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, OverflowError) as error:
        raise ImageError(
            f"The image URL couldn't be fetched ({type(error).__name__}). Check it, or send the image itself."
        ) from error


def _follow(url: httpx.URL, limits: Limits, deadline: Deadline) -> bytes:
    for _ in range(MAX_REDIRECTS + 1):
        address = _vetted_address(url, limits)
        # Connecting to the vetted address, and not through a proxy, leaves no second lookup to give another one.
        with (
            httpx.Client(trust_env=False, verify=_tls(), timeout=deadline.remaining) as client,
            client.stream(
                "GET",
                url.copy_with(host=address),
                headers={"Host": url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "vald-guard"},
                extensions={"sni_hostname": url.raw_host.decode()},
            ) as response,
        ):
            if not response.has_redirect_location:
                return _body(response, limits, deadline)
            url = url.join(response.headers["location"])
    raise ImageError(f"The image URL redirects more than {MAX_REDIRECTS} times. Send the image itself.")


def _vetted_address(url: httpx.URL, limits: Limits) -> str:
    if url.scheme not in ("http", "https") or not url.host:
        raise ImageError("The image URL doesn't lead to an http(s) address. Send the image itself.")
    found = socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
    addresses = [str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0] != socket.AF_INET)]
    if not _is_allowed(url, limits) and not all(map(is_public, addresses)):
        raise ImageError(
            "The image URL leads to a private or local address. Send the image itself, "
            "or add its host to `allowed_hosts`."
        )
    return addresses[0]


def _is_allowed(url: httpx.URL, limits: Limits) -> bool:
    """An entry is a host, for any port, or `host:port`."""
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or (443 if url.scheme == "https" else 80)
    return any(entry.lower() in (url.host, host, f"{host}:{port}") for entry in limits.allowed_hosts)


def _body(response: httpx.Response, limits: Limits, deadline: Deadline) -> bytes:
    if not response.is_success:
        raise ImageError(
            f"The image URL answered with HTTP {response.status_code}. Check it, or send the image itself."
        )
    limits.check_bytes(int(response.headers.get("content-length", 0)))
    body = bytearray()
    for chunk in response.iter_raw():  # Raw, so that a compressed body can't expand past the limit.
        body += chunk
        limits.check_bytes(len(body))
        deadline.usage.hold(2 * len(chunk))
        deadline.check("The download")
    return bytes(body)
