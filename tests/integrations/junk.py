"""Random JSON made of the words that content blocks use."""

from hypothesis import strategies as st

from tests.integrations.blocks import b64, url
from vald_guard.testing import clean_image

_KEYS = "type text image image_url url source data base64 content value output file mime_type file_id bytes".split()
_KEYS += "toolResult guardContent detail extras source_type other".split()
_KEYS += "outputs result id signature logs path name".split()
_WORDS = "image text file document content tool_result non_standard computer_call_output audio image/png".split()
_WORDS += "image_generation_call code_interpreter_call server_tool_result web_fetch_result ig_1".split()
_LEAVES = [*_WORDS, "", None, 0, 1.5, True, "\ud800", "data:,", b64(clean_image()[:90]), url(clean_image())]
_LEAVES += [f"![]({url(clean_image())})"]


def junk(*leaves):
    return st.recursive(
        st.sampled_from([*_LEAVES, *leaves]), lambda inner: st.lists(inner, max_size=3) | _objects(inner), max_leaves=12
    )


def contents(*leaves):
    return st.lists(_objects(junk(*leaves)) | junk(*leaves), max_size=4)


def _objects(values):
    return st.dictionaries(st.sampled_from(_KEYS), values, max_size=5)
