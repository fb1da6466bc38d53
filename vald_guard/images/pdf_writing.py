"""Writing a PDF of our own from checked pages: each is one picture, with the checked text lying invisibly over it."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from vald_guard.images.pdf_limits import DPI
from vald_guard.images.picture import Encoded
from vald_guard.report import Box

PDF = "application/pdf"
_CODES = 65_535


@dataclass(frozen=True)
class CheckedPage:
    """`picture` is a JPEG, which is stretched to `size` if it was shrunk. Each line has its text and its box."""

    picture: Encoded
    size: tuple[int, int]
    lines: Sequence[tuple[str, Box]]


def write_pdf(pages: Sequence[CheckedPage]) -> Encoded:
    """The same pages always give the same bytes. Text is written as numbers, so it can't become a PDF's command."""
    alphabet = sorted({letter for page in pages for text, _ in page.lines for letter in text})[:_CODES]
    codes = {letter: f"{number:04x}" for number, letter in enumerate(alphabet, 1)}
    first = 6
    kids = " ".join(f"{first + 3 * index} 0 R" for index in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode(),
        # A font with no shapes, whose codes only the table in object 5 explains.
        b"<</Type/Font/Subtype/Type0/BaseFont/Invisible/Encoding/Identity-H/DescendantFonts[4 0 R]/ToUnicode 5 0 R>>",
        b"<</Type/Font/Subtype/CIDFontType2/BaseFont/Invisible/CIDToGIDMap/Identity/DW 500"
        b"/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>"
        b"/FontDescriptor<</Type/FontDescriptor/FontName/Invisible/Flags 5/FontBBox[0 0 500 1000]"
        b"/ItalicAngle 0/Ascent 1000/Descent 0/CapHeight 1000/StemV 80>>>>",
        _text_stream(_unicode_table(codes)),
    ]
    for page in pages:
        objects += _page_objects(page, len(objects) + 1, codes)
    return Encoded(_file(objects), PDF)


def _page_objects(page: CheckedPage, number: int, codes: dict[str, str]) -> list[bytes]:
    (width, height), points = page.size, 72 / DPI
    commands = [f"{points} 0 0 {points} 0 0 cm q {width} 0 0 {height} 0 0 cm /Picture Do Q BT 3 Tr /Text 1 Tf"]
    for text, (left, top, right, bottom) in page.lines:
        across, written = 2 * max(1, right - left) / len(text), "".join(codes.get(letter, "") for letter in text)
        commands.append(f"{across:.3f} 0 0 {max(1, bottom - top)} {left} {height - bottom} Tm <{written}> Tj")
    picture = Image.open(io.BytesIO(page.picture.data), formats=["JPEG"])
    space = "DeviceGray" if picture.mode == "L" else "DeviceRGB"
    return [
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {width * points:.2f} {height * points:.2f}]/Contents {number + 1} 0 R"
        f"/Resources<</Font<</Text 3 0 R>>/XObject<</Picture {number + 2} 0 R>>>>>>".encode(),
        _text_stream("\n".join([*commands, "ET"])),
        _stream(
            f"/Subtype/Image/Width {picture.width}/Height {picture.height}/ColorSpace/{space}/BitsPerComponent 8"
            "/Filter/DCTDecode",
            page.picture.data,
        ),
    ]


def _unicode_table(codes: dict[str, str]) -> str:
    rows = [f"<{code}> <{letter.encode('utf-16-be', 'replace').hex()}>" for letter, code in codes.items()]
    sections = (rows[start : start + 100] for start in range(0, len(rows), 100))  # The format allows 100 in each.
    return "\n".join(
        [
            "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /Invisible def /CMapType 2 def",
            "1 begincodespacerange <0000> <ffff> endcodespacerange",
            *(f"{len(section)} beginbfchar {' '.join(section)} endbfchar" for section in sections),
            "endcmap CMapName currentdict /CMap defineresource pop end end",
        ]
    )


def _text_stream(text: str) -> bytes:
    return _stream("/Filter/FlateDecode", zlib.compress(text.encode()))


def _stream(entries: str, data: bytes) -> bytes:
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (entries.encode(), len(data), data)


def _file(objects: Sequence[bytes]) -> bytes:
    file, offsets = bytearray(b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n"), []
    for number, body in enumerate(objects, 1):
        offsets.append(len(file))
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    table = b"".join(b"%010d 00000 n \n" % offset for offset in offsets)
    count, start = len(objects) + 1, len(file)
    file += b"xref\n0 %d\n0000000000 65535 f \n%s" % (count, table)
    return bytes(file + b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (count, start))
