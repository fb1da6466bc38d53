"""A URL is fetched once, and only from a public or allowed address."""

import pytest

from tests.images.files import quarters, saved
from tests.servers import serving
from vald_guard import ImageError
from vald_guard.images import fetch
from vald_guard.images.intake import load
from vald_guard.images.sources import Limits

FILE = saved(quarters())
ALLOWED = Limits(allowed_hosts=("127.0.0.1",), max_bytes=100_000)


def answer(request):
    match request.path.split("?"):
        case ["/picture"]:
            request.reply(FILE, Content_Type="text/html")
        case ["/redirect", target]:
            request.reply(status=302, Location=target)
        case ["/loop"]:
            request.reply(status=302, Location="/loop")
        case ["/page"]:
            request.reply(b"<html>Sign in</html>", Content_Type="image/jpeg")
        case ["/large"]:
            request.reply(Content_Length="100001")
        case ["/cut"]:
            request.reply(FILE[:40], Content_Length=str(len(FILE)))
        case ["/endless" | "/slow" as path]:
            request.reply()
            while not request.server.closing.wait(0.01):
                request.wfile.write(bytes(50_000 if path == "/endless" else 1))
        case _:
            request.reply(status=404)


@pytest.fixture
def server():
    with serving(answer) as server:
        yield server


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_local_address_is_refused_without_a_request(server, host):
    with pytest.raises(ImageError, match=r"private or local.*`allowed_hosts`"):
        load(f"http://{host}:{server.server_port}/picture")
    assert server.requests == []


@pytest.mark.parametrize("entry", ["LocalHost", "localhost:{port}"])
def test_an_allowed_host_is_fetched_once_under_its_own_name(server, entry):
    limits = Limits(allowed_hosts=(entry.format(port=server.server_port),))
    assert load(f"http://localhost:{server.server_port}/picture", limits).digest == load(FILE).digest
    assert [request.headers["Host"] for request in server.requests] == [f"localhost:{server.server_port}"]


def test_each_redirect_is_vetted(server):
    limits = Limits(allowed_hosts=(f"127.0.0.1:{server.server_port}",))
    assert load(f"{server.url}/redirect?/picture", limits).digest == load(FILE).digest
    with serving(answer) as other, pytest.raises(ImageError, match="private or local"):
        load(f"{server.url}/redirect?{other.url}/picture", limits)
    assert other.requests == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/missing", "HTTP 404"),
        ("/page", "HTML page"),
        ("/loop", "redirects more than 5"),
        ("/large", "`max_bytes`"),
        ("/endless", "`max_bytes`"),
        ("/cut", "couldn't be fetched"),
        ("/redirect?file:picture.png", "image URL"),
    ],
)
def test_a_failed_fetch_names_its_cause_and_not_the_url(server, path, cause):
    with pytest.raises(ImageError, match=cause) as raised:
        load(server.url + path, ALLOWED)
    assert path not in str(raised.value)


def test_a_trickle_ends_at_the_time_limit(server, monkeypatch):
    monkeypatch.setattr(fetch, "FETCH_SECONDS", 0.2)
    with pytest.raises(ImageError, match="time limit"):
        load(f"{server.url}/slow", ALLOWED)


@pytest.mark.parametrize("url", ["http://", "http://[", "http://127.0.0.1:port/"])
def test_a_malformed_url_is_our_own_error(url):
    with pytest.raises(ImageError, match="image URL"):
        load(url)


@pytest.mark.parametrize(
    "address",
    "0.0.0.0 10.1.2.3 100.64.0.1 127.8.8.8 169.254.1.1 172.16.0.1 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 "
    "240.0.0.1 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2001::1 2002:a00:1:: fc00::1 fe80::1%1 "
    "fec0::1 ff0e::1".split(),
)
def test_special_ranges_are_not_public(address):
    assert not fetch.is_public(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_ordinary_addresses_are_public(address):
    assert fetch.is_public(address)
