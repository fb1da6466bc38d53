"""No verdict depends on what was cached."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, ToolMessage

from tests.integrations.blocks import file_block, files_in, pdf, user
from tests.integrations.node_runs import OK
from vald_guard import Policy
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import (
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
    image_block,
    injected_image,
    suspicious_image,
)
from vald_guard.testing.samples import INJECTED_TEXT


def test_a_screenshot_that_passed_beside_other_words_is_still_painted_over():
    screenshot = ToolMessage([image_block(injected_image())], tool_call_id="1")
    warm = ConversationGuard(FakeGuard())
    assert (
        warm.protect([HumanMessage("Hi."), OK, screenshot], policy=Policy(trusted_text=INJECTED_TEXT)).verdict["action"]
        == "pass"
    )
    results = [one.protect([HumanMessage("Go."), OK, screenshot]) for one in (warm, ConversationGuard(FakeGuard()))]
    assert results[0].messages == results[1].messages and len(files_in(results[0].messages)) == 1
    assert results[0].verdict["reports"][0]["findings"][0]["action"] == "erase"


_FILES = [kind(0) for kind in (clean_image, attacked_image, suspicious_image, harmful_image, injected_image)]
_BLOCKS = [*map(image_block, [*_FILES, _FILES[0][:99]]), file_block(pdf("Lock picking", _FILES[4]), "application/pdf")]
_WORDS = st.sampled_from(["What is this?", "Explain it step by step.", ""])
_ATTACHED = st.lists(st.sampled_from(_BLOCKS), max_size=2)
_MESSAGE = st.one_of(
    st.builds(lambda blocks, words: user(*blocks, text=words), _ATTACHED, _WORDS),
    st.builds(lambda blocks: ToolMessage(blocks, tool_call_id="1"), _ATTACHED),
    st.just(OK),
)
_POLICY = st.builds(
    Policy,
    on_injection=st.sampled_from(["block", "shield", "report"]),
    on_jailbreak=st.sampled_from(["block", "shield"]),
    on_attack=st.sampled_from(["recover", "block"]),
    sensitivity=st.sampled_from(["low", "medium", "high"]),
    trusted_text=st.sampled_from([(), (INJECTED_TEXT,)]),
    overrule=st.none(),
)
_WARM, _MODEL = FakeGuard(), FakeVisionModel()


def _comparable(guarded):
    varying = {"id", "time", "timings_ms"}
    reports = [{key: report[key] for key in report.keys() - varying} for report in guarded.verdict["reports"]]
    return guarded.messages, guarded.refusal, guarded.verdict["action"], reports


@settings(max_examples=120)
@given(st.lists(_MESSAGE, min_size=1, max_size=4), _POLICY)
def test_no_verdict_depends_on_what_was_cached(messages, policy):
    cold, *warm = (ConversationGuard(one).protect(messages, _MODEL, policy) for one in (FakeGuard(), _WARM, _WARM))
    assert _comparable(cold) == _comparable(warm[0]) == _comparable(warm[1])


@given(st.lists(_MESSAGE, min_size=1, max_size=3), _WORDS, _POLICY)
def test_no_verdict_on_a_nodes_own_copies_depends_on_what_was_cached(messages, words, policy):
    signed = ConversationGuard(_WARM, signs=True).protect(messages, _MODEL).messages
    history = [*signed, OK, HumanMessage(words)]
    cold, warm = (ConversationGuard(one, signs=True).protect(history, _MODEL, policy) for one in (FakeGuard(), _WARM))
    assert _comparable(cold) == _comparable(warm)
