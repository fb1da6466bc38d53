"""PDFs that are small and costly, or whose text layer lies, and a second reader for ours."""

import base64
import io

from pypdf import PdfReader

HELVETICA = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>"


def page_texts(data):
    return [page.extract_text().strip() for page in PdfReader(io.BytesIO(base64.b64decode(data)), strict=True).pages]


def pdf_of(content, resources="", *more, size="612 792"):
    """One page. Objects in `more` are numbered from 5."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {size}]/Resources<<{resources}>>/Contents 4 0 R>>",
        stream(content),
        *more,
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>".encode()


def stream(content, entries=""):
    return f"<<{entries}/Length {len(content)}>>stream\n{content}\nendstream"


def printed(text, *, said=None, size="612 792"):
    """With `said`, the text layer has that in the place of the print."""
    show = f"BT /F 16 Tf 40 300 Td ({text}) Tj ET"
    content = f"/Span<</ActualText({said})>>BDC {show} EMC" if said else show
    return pdf_of(content, HELVETICA, size=size)


def nested_forms():
    """Each form draws the next ten times, which takes gigabytes."""
    entries = "/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</F {} 0 R>>>>"
    forms = [stream("/F Do " * 10 if level < 8 else "0 0 1 1 re f", entries.format(6 + level)) for level in range(9)]
    return pdf_of("/F Do", "/XObject<</F 5 0 R>>", *forms)


def many_shadings():
    """Each one fills the page, which takes minutes and little memory."""
    function = "<</FunctionType 2/Domain[0 1]/C0[1 0 0]/C1[0 0 1]/N 1>>"
    shading = f"<</ShadingType 3/ColorSpace/DeviceRGB/Coords[0 0 0 300 400 900]/Function{function}>>"
    return pdf_of("/S sh " * 20_000, f"/Shading<</S{shading}>>")
