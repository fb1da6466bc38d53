"""Files of about `size` bytes, nearly all of it in parts that a reader takes one at a time."""

import struct

from PIL import Image

from tests.images.files import png, png_chunk, quarters, saved

JPEG, GIF = saved(quarters(), "JPEG"), saved(Image.new("P", (8, 8)), "GIF")
BYTE, SHORT, LONG, FRACTION = 1, 3, 4, 5
GREY_TIFF = {256: 8, 257: 8, 258: 8, 259: 1, 262: 1, 273: 8, 278: 1}


def repeated(part, size):
    return part * (size // len(part))


def segment(marker, body):
    return struct.pack(">2BH", 0xFF, marker, len(body) + 2) + body


def jpeg(header):
    return JPEG[:2] + segment(0xFE, b"") + header + JPEG[2:]


def jpeg_with_exif(exif):
    return jpeg(b"".join(segment(0xE1, b"Exif\0\0" + exif[at : at + 65_000]) for at in range(0, len(exif), 65_000)))


def gif(before=b"", after=b""):
    at = GIF.index(b",")
    return GIF[:at] + before + GIF[at:-1] + after + b";"


def tags(size, kind, *long_tags, plain=GREY_TIFF):
    """A TIFF, which is also the form of EXIF, with `size` bytes of values in each of `long_tags`."""
    count = size // {BYTE: 1, SHORT: 2, LONG: 4, FRACTION: 8}[kind]
    entries = {tag: (LONG, 1, value) for tag, value in plain.items()} | dict.fromkeys(long_tags, (kind, count, 8))
    directory = b"".join(struct.pack("<2H2I", tag, *entries[tag]) for tag in sorted(entries))
    return (
        b"II*\0"
        + struct.pack("<I", 8 + size)
        + repeated(b"\1\0\0\0", size)
        + struct.pack("<H", len(entries))
        + directory
        + bytes(4)
    )


def big_tiff(size):
    return (
        b"II+\0"
        + struct.pack("<2H2Q", 8, 0, 16, size // 20)
        + repeated(struct.pack("<2H2Q", 999, 4, 1, 0), size)
        + bytes(8)
    )


def bitmap(runs, width=8, height=8, bits=8):
    """Run-length encoded, and without the file header, as an icon holds one."""
    header = struct.pack("<3I2H6I", 40, width, height, 1, bits, {8: 1, 4: 2}[bits], len(runs), 0, 0, 2, 0)
    return header + b"\0\0\xff\0\xff\0\0\0" + runs + b"\0\1"


def bmp(*arguments, **options):
    return b"BM" + struct.pack("<3I", 0, 0, 62) + bitmap(*arguments, **options)


def icon(content):
    return struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 4, len(content), 22) + content


def webp_with_exif(exif):
    return saved(quarters(), "WEBP", exif=exif)


def avif_with_exif(exif):
    """Pillow's writer would read the tags, so they take the place of harmless ones afterwards."""
    harmless = tags(8, BYTE, 999, plain={}).ljust(len(exif), b"\0")
    return saved(quarters(), "AVIF", exif=harmless).replace(harmless, exif)


def dot(extra):
    return png(1, 1, bytes(4), extra=extra)


PADDED = {
    "JPEG fill bytes": lambda size: jpeg(b"\xff" * size),
    "JPEG junk": lambda size: jpeg(bytes(size)),
    "JPEG comments": lambda size: jpeg(repeated(segment(0xFE, b""), size)),
    "JPEG tables": lambda size: jpeg(repeated(segment(0xDB, (b"\0" + b"\1" * 64) * 1000), size)),
    "JPEG components": lambda size: jpeg(repeated(segment(0xC0, b"\x08\0\1\0\1\3" + bytes(60_000)), size)),
    "JPEG Photoshop resources": lambda size: jpeg(
        repeated(segment(0xED, b"Photoshop 3.0\0" + (b"8BIM" + bytes(8)) * 5000), size)
    ),
    "JPEG EXIF values": lambda size: jpeg_with_exif(tags(size, FRACTION, 282, plain={296: 2})),
    "PNG chunks": lambda size: dot(repeated(png_chunk(b"prVt", b""), size)),
    "PNG data chunks": lambda size: dot(repeated(png_chunk(b"IDAT", b""), size)),
    "PNG EXIF values": lambda size: dot(png_chunk(b"eXIf", tags(size, FRACTION, 274))),
    "GIF junk": lambda size: gif(bytes(size)),
    "GIF extensions": lambda size: gif(repeated(b"!\xfe\0", size)),
    "GIF blocks": lambda size: gif(b"!\xfe" + repeated(b"\1x", size) + b"\0"),
    "GIF junk after the frame": lambda size: gif(after=bytes(size)),
    "TIFF tags": big_tiff,
    "TIFF values": lambda size: tags(size, FRACTION, 282, plain=GREY_TIFF | {283: 1}),
    "TIFF strips": lambda size: tags(size, LONG, 273),
    "TIFF strips as bytes": lambda size: tags(size, BYTE, 273),
    "WebP EXIF values": lambda size: webp_with_exif(tags(size, FRACTION, 274)),
    "AVIF EXIF values": lambda size: avif_with_exif(tags(size, FRACTION, 274, plain={})),
    "BMP empty rows": lambda size: bmp(bytes(size)),
    "BMP long runs": lambda size: bmp(repeated(b"\xff\1" * 16 + b"\0\0", size // 40), 4080, size // 1360, 4),
    "ICO long runs": lambda size: icon(bitmap(repeated(b"\xff\1" * 16 + b"\0\0", size // 50), 4080, size // 850, 4)),
    "ICO chunks": lambda size: icon(dot(repeated(png_chunk(b"prVt", b""), size))),
}
