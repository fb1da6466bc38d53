"""Message walking on content that nobody would write."""

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

from tests.integrations.blocks import ROLES, SHAPES, pictures_in
from tests.integrations.junk import contents, junk
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import FakeGuard, attacked_image, is_attacked

_WRAPPERS = [
    lambda block: {"type": "non_standard", "value": block},
    lambda block: {"type": "tool_result", "content": ["Done.", block]},
    lambda block: {"type": "tool_result", "content": block},
    lambda block: {"type": "tool_result", "content": [], "other": block},
    lambda block: {"type": "document", "source": {"type": "content", "content": [block]}},
    lambda block: {"toolResult": {"content": [block]}},
    lambda block: {"guardContent": block},
    lambda block: {"type": "computer_call_output", "output": block},
    lambda block: {"type": "new", "parts": [block]},
    lambda block: [block],
]
_SHARED = ConversationGuard(FakeGuard())


@given(contents(b""), junk(b""))
def test_any_content_gives_an_outcome_in_our_own_words(content, images):
    message = HumanMessage.model_construct(content=content, additional_kwargs={"images": images})
    outcome = _SHARED.protect([message])
    assert len(outcome.messages) == 1
    assert not any("failed (" in reason for report in outcome.verdict["reports"] for reason in report["reasons"])


@given(st.sampled_from(list(SHAPES)), st.lists(st.sampled_from(_WRAPPERS), max_size=4), st.sampled_from(list(ROLES)))
def test_no_wrapping_lets_the_original_out(shape, wrappers, role):
    block = SHAPES[shape](attacked_image())
    for wrap in wrappers:
        block = wrap(block)
    outcome = _SHARED.protect([ROLES[role]("").model_copy(update={"content": [block]})])
    assert outcome.verdict["reports"]
    assert not any(map(is_attacked, pictures_in(outcome.messages)))
