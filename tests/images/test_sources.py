"""Every way of naming an image gives the same pixels."""

import base64
import io
from urllib.parse import quote

import pytest
from PIL import Image
from starlette.datastructures import UploadFile

from tests.images.files import quarters, saved
from vald_guard import ImageError
from vald_guard.images.folders import image_files
from vald_guard.images.intake import load, take_in
from vald_guard.images.sources import Limits

FILE = saved(quarters(), "JPEG")
FILE += b"\0" * ((1 - len(FILE)) % 3)  # So that its base64 is padded.
BASE64 = base64.b64encode(FILE).decode()


class Trickle(io.RawIOBase):
    """Gives a little at a time and can't seek, like a socket."""

    def __init__(self):
        self._rest = io.BytesIO(FILE)

    def read(self, size=-1):
        return self._rest.read(min(size, 100))


def written_buffer():
    buffer = io.BytesIO()
    buffer.write(FILE)
    return buffer


SOURCES = {
    "bytearray": bytearray(FILE),
    "memoryview": memoryview(FILE),
    "PIL image": Image.open(io.BytesIO(FILE)),
    "buffer at its end": written_buffer(),
    "stream": Trickle(),
    "base64": BASE64,
    "no padding": BASE64.rstrip("="),
    "line breaks": base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
    "URL-safe": base64.urlsafe_b64encode(FILE).decode(),
    "data URL": f"data:image/jpeg;base64,{BASE64}",
    "wrong type": f" DATA:text/plain;charset=utf-8;BASE64, {BASE64}\n",
    "escaped base64": f"data:image/jpeg;base64,{quote(BASE64, safe='')}",
    "escaped bytes": f"data:image/jpeg,{quote(FILE)}",
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_form_gives_the_same_picture(name):
    assert load(SOURCES[name]).digest == load(FILE).digest


@pytest.mark.parametrize("name", ["photo.jpg", "fötö (1).JPG", "a_long_name_without_any_extension_at_all"])
def test_a_path_is_read_for_the_app_and_never_for_a_message(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(FILE)
    assert load(name).digest == load(tmp_path / name).digest == load(FILE).digest
    for written in (name, str(tmp_path / name), tmp_path / name, (tmp_path / name).as_uri()):
        with pytest.raises(ImageError):
            take_in(written, Limits())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("missing.png", "No such file"),
        (".", "directory"),
        ("", "empty"),
        ("data:image/png;base64,", "empty"),
        ("data:image/png;base64,@@@@", "valid base64"),
        ("data:image/svg+xml,%3Csvg/%3E", "SVG"),
        (BASE64[:401], "truncated"),
        (io.StringIO("text"), "mode 'rb'"),
        (UploadFile(io.BytesIO()), "await file.read"),
        (None, "not an image"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_source_that_holds_no_image_is_explained(source, cause):
    with pytest.raises(ImageError, match=cause):
        load(source)


def test_images_in_a_folder_are_found_by_name_or_content_and_through_links(tmp_path):
    folder, elsewhere = tmp_path / "folder", tmp_path / "elsewhere"
    for path in (folder / "b.JPG", folder / "upload", folder / "._b.JPG", folder / ".git/c.png", elsewhere / "d.png"):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(FILE)
    (folder / "a.png").touch()
    (folder / "notes.txt").write_text("No image.")
    (folder / "link").symlink_to(elsewhere)
    (folder / "loop").symlink_to(folder)
    found = [path.relative_to(folder).as_posix() for path in image_files(folder)]
    assert found == ["a.png", "b.JPG", "link/d.png", "upload"]
