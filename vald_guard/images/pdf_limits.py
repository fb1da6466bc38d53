"""How a PDF's page is rendered, and how much it may cost."""

DPI = 150
PAGE_SECONDS = 6
"""Of processor time. A page of print takes a tenth of a second, and a detailed map a few."""
WORKER_BYTES = 350_000_000
"""Besides the file. A colour scan of 600 dots an inch needs under half of it."""
MAX_PAGE_TEXT = 50_000
"""Characters. A newspaper's page has about 25,000."""
