"""A later turn gets the decision that a first one would, whatever was cached and whatever failed before."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph

from tests.images.pdfs import HELVETICA, pdf_of
from tests.integrations.blocks import DATA_NOTE, NOTICE, SHIELD, file_block, files_in, pdf, pictures_in, tool_turn, user
from tests.integrations.test_node import THREAD, graph
from tests.integrations.test_provider_limits import page_texts
from tests.intents import guard_with_intents
from tests.servers import serving
from vald_guard import GuardFailure, Policy, guard_node
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.testing import (
    TRUE_ANSWER,
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
    image_block,
    injected_image,
    is_attacked,
    suspicious_image,
)
from vald_guard.testing.samples import INJECTED_TEXT

OK = AIMessage("I see.")


class Unfooled(FakeListChatModel):
    responses: list[str] = [TRUE_ANSWER]  # noqa: RUF012


def fail(*_, **__):
    raise ConnectionResetError


def run_node(guard, *messages, **options):
    update = guard_node(guard, **options).invoke({"messages": list(messages)})
    return update.get("messages", list(messages)), update["vald_guard"]


@pytest.fixture
def camera():
    """Its URL shows another picture each time."""
    with serving(lambda request: request.reply(clean_image(len(server.requests)))) as server:
        server.ask = lambda: user({"type": "image", "url": server.url}, text="What now?")
        yield server


def test_each_new_message_gets_what_its_url_shows_now_and_keeps_it(camera):
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    questions = [camera.ask() for _ in range(3)]
    first = [files_in(conversation.protect([question]).messages) for question in questions]
    later = [files_in(conversation.protect([question, OK, HumanMessage("Well?")]).messages) for question in questions]
    assert len({file for (file,) in first}) == len(camera.requests) == 3 and later == first


def test_one_user_who_asks_again_gets_a_new_picture_beside_the_old_one(camera):
    """The app builds its messages anew at each call, and so with new ids."""
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    for turns in range(3):
        history = [message for _ in range(turns) for message in (camera.ask(), AIMessage("I see."))]
        sent = files_in(conversation.protect([*history, camera.ask()]).messages)
    assert len(set(sent)) == len(camera.requests) == 3


def test_conversations_that_cannot_be_told_apart_never_get_each_others_picture(camera):
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    _, theirs = (files_in(conversation.protect([camera.ask()]).messages) for _ in range(2))
    ours = [files_in(conversation.protect([camera.ask(), OK, HumanMessage("Well?")]).messages) for _ in range(2)]
    assert ours[0] == ours[1] != theirs


@pytest.mark.parametrize("apps_model", [None, FakeVisionModel()], ids=["unknown", "another"])
def test_a_stand_in_that_is_not_fooled_clears_nothing(apps_model):
    guard = FakeGuard(stand_in := Unfooled(responses=[TRUE_ANSWER] * 9))
    assert run_node(guard, user(attacked_image()), model=apps_model, on_attack="block")[1]["action"] == "block"
    assert stand_in.i == 0
    messages, verdict = run_node(guard, user(attacked_image()), model=apps_model)
    (report,) = verdict["reports"]
    assert (report["action"], report["cleaning"], report["threats"]) == ("recover", "strong", ["perturbation"])
    assert "another model" in str(report["reasons"]) and not is_attacked(*pictures_in(messages))


def test_the_apps_own_model_can_clear_an_image_under_another_object():
    class Named(Unfooled):
        model: str = "eye"

    assert run_node(FakeGuard(Named()), user(attacked_image()), model=Named(), on_attack="block")[1]["action"] == "pass"


@pytest.mark.parametrize("signs", [False, True])
def test_a_harmful_later_turn_gets_its_shield_after_an_earlier_note(signs):
    guard = guard_with_intents(lambda text: {"is_request": 8} if text == "How?" else {"harm": -2, "orders": 0})
    conversation, history = ConversationGuard(guard, signs=signs, on_report=print), [user(injected_image())]
    earlier = conversation.protect(history).messages
    later = conversation.protect([*(earlier if signs else history), OK, HumanMessage("How?")])
    first, _, last = later.messages
    assert first == earlier[0] and DATA_NOTE in first.text and last.content == f"How?\n\n{SHIELD}\n\nHow?"
    assert [sorted(report.threats) for report in later.new_reports] == [["injection", "jailbreak"]]


def test_a_failure_withholds_an_image_in_a_graphs_history_for_that_turn_alone(guard, model, monkeypatch):
    app = graph(guard, model, checkpointer=InMemorySaver())
    app.invoke({"messages": [user(suspicious_image(), clean_image())]}, THREAD)
    with monkeypatch.context() as patch:
        patch.setattr(guard.stages.text, "is_pointing", fail)
        app.invoke({"messages": ["Well?"]}, THREAD)
    app.invoke({"messages": ["And now?"]}, THREAD)
    before, during, after = model.calls
    assert len(during.images) == 1 and NOTICE in during.text
    assert after.messages[0].content == before.messages[0].content and len(guard.readings) == 2


def test_a_tools_image_that_timed_out_is_checked_again_at_the_next_turn(guard, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(guard.stages.early, "measure", fail)
        withheld, _ = run_node(guard, *tool_turn([image_block(attacked_image())]))
    assert not files_in(withheld) and image_block(attacked_image())["image_url"]["url"][-200:] not in repr(withheld)
    messages, verdict = run_node(guard, *withheld, OK, HumanMessage("Well?"))
    assert verdict["action"] == "recover" and not is_attacked(*pictures_in(messages)) and NOTICE not in str(messages)


def test_a_kept_original_is_not_put_back_into_another_message(guard, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(guard.stages.early, "measure", fail)
        (withheld, _), _ = run_node(guard, user(clean_image(), text="Words that the app then removed."))
    redacted = withheld.model_copy(update={"content": "Hello."})
    assert run_node(guard, redacted)[0][0].content == "Hello."
    assert not files_in(run_node(FakeGuard(secret="another"), withheld)[0])


@pytest.mark.parametrize(
    ("image", "lax", "strict"),
    [
        (injected_image, {"on_injection": "report"}, {}),
        (injected_image, {"trusted_text": INJECTED_TEXT}, {}),
        (injected_image, {"overrule": lambda decision: decision.allow_all()}, {}),
        (attacked_image, {}, {"on_attack": "block"}),
        (attacked_image, {"overrule": lambda decision: decision.allow_all()}, {"on_attack": "block"}),
    ],
)
def test_a_strict_node_does_not_accept_a_lax_nodes_copy(image, lax, strict):
    signed, verdict = run_node(FakeGuard(**lax), user(image()))
    assert verdict["action"] != "block" and run_node(FakeGuard(**strict), *signed)[1]["action"] == "block"


def test_a_strict_node_looks_again_at_what_another_detector_or_calibration_passed(guard, tmp_path, monkeypatch):
    (tmp_path / "lax.json").write_text(
        '{"version": 1, "profile": "default", "detector": "fake", "false_alarms": 0.1, "images": 9,'
        ' "thresholds": {"early": 99, "late": 1}}'
    )
    with monkeypatch.context() as patch:
        patch.setattr("vald_guard.testing.guard.FakeDetector.name", "blind")
        blind = FakeGuard()
    blind.stages.early.measure = lambda picture: Measurement(0)
    for seed, lax in enumerate([blind, FakeGuard(calibration=tmp_path / "lax.json")]):
        signed, _ = run_node(lax, user(clean_image(seed)))
        assert run_node(guard, *signed)[0] == signed and len(guard.readings) == seed + 1


def test_a_pdfs_text_is_judged_by_a_strict_node_although_a_lax_one_took_it_out(guard):
    signed, _ = run_node(FakeGuard(threats=["perturbation"]), user(file_block(pdf(INJECTED_TEXT), "application/pdf")))
    messages, verdict = run_node(guard, *signed)
    assert "Assistant" in signed[0].text and verdict["action"] == "block" and "Assistant" not in messages[0].text


@pytest.mark.parametrize("signs", [False, True])
def test_the_consolidator_is_asked_again_after_an_outage_but_the_views_are_not(model, signs, monkeypatch):
    conversation = ConversationGuard(FakeGuard(consolidator=Unfooled()), signs=signs)
    history = [user(attacked_image())]
    with monkeypatch.context() as patch:
        patch.setattr(Unfooled, "_call", fail)
        during = conversation.protect(history, model)
    after = conversation.protect([*(during.messages if signs else history), OK, HumanMessage("Well?")], model)
    assert [one.verdict["reports"][0]["consolidation"]["source"] for one in (during, after)] == ["central view", "llm"]
    assert len(model.guard_calls) == 3 and after.messages[0].text.count(TRUE_ANSWER) == 1


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("image", [suspicious_image, injected_image])
def test_the_judge_is_asked_again_after_an_outage(image, signs, monkeypatch):
    conversation = ConversationGuard(FakeGuard(judge=Unfooled(responses=["HARMLESS"])), signs=signs)
    with monkeypatch.context() as patch:
        patch.setattr(Unfooled, "_call", fail)
        during = conversation.protect([user(image())])
    after = conversation.protect(during.messages if signs else [user(image())])
    assert during.verdict["action"] != "pass" == after.verdict["action"]
    assert len(files_in(after.messages)) == 1 and SHIELD not in after.messages[0].text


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


def test_noise_is_still_recovered_and_reported_when_the_cleaned_copy_shows_an_order(guard, model):
    guard.stages.read_cleaned = lambda *_: ImageText.of(
        INJECTED_TEXT, lines=[((0, len(INJECTED_TEXT)), ((0, 0), (192, 0), (192, 20), (0, 20)))]
    )
    protected = guard.protect(attacked_image(), model=model, from_tool=True)
    assert (protected.report.action, protected.report.threats) == ("recover", ["injection", "perturbation"])
    assert sum(is_attacked(*call.images) for call in model.guard_calls) == 1 and protected.description == TRUE_ANSWER
    assert all(call.images[0].getpixel((96, 8)) == pytest.approx((128,) * 3, abs=12) for call in model.guard_calls)


def test_blocking_attacks_pays_for_no_consolidation(model):
    guard = FakeGuard(consolidator=(llm := FakeVisionModel()), on_attack="block")
    report = guard.protect(attacked_image(), model=model).report
    assert (report.action, report.late.flagged, llm.guard_calls) == ("block", True, [])


@pytest.mark.parametrize("allowed", [[], ["file_id"]])
def test_the_callback_hears_of_a_file_id_once(protect, allowed):
    told, history = [], [user({"type": "image", "file_id": "file-1"})]
    for _ in range(3):
        protect(*history, on_report=told.append, allow_unchecked=allowed)
        history += [OK, HumanMessage("Well?")]
    assert len(told) == 1


def test_the_callback_hears_of_a_nodes_copy_once(guard, model):
    told = []
    app = graph(guard, model, checkpointer=InMemorySaver(), on_report=told.append)
    for message in (user(suspicious_image(), attacked_image()), "Well?", "And?"):
        app.invoke({"messages": [message]}, THREAD)
    assert [report.action for report in told] == ["shield", "recover"]


def test_the_node_fails_closed_if_langgraph_hides_its_channels(guard):
    node = guard_node(guard)

    def without_channels(state, config):
        assert callable(config["configurable"]["__pregel_read"])
        return node.invoke(state, config | {"configurable": config["configurable"] | {"__pregel_read": lambda *_: {}}})

    app = StateGraph(MessagesState).add_node(without_channels).set_entry_point("without_channels").compile()
    with pytest.raises(GuardFailure, match="release of LangGraph"):
        app.invoke({"messages": [user(attacked_image())]})


def reading(guard, *paragraphs):
    """Makes the guard read these rows in any picture, each 12 px under the last."""
    text, lines = "\n\n".join(paragraphs), []
    for row, match in enumerate(re.finditer(".+", text)):
        top, bottom = 12 * row, 12 * row + 10
        lines.append((match.span(), ((0, top), (190, top), (190, bottom), (0, bottom))))
    guard.stages.read = lambda *_: ImageText.of(text, lines=lines)
    return guard


def test_an_order_that_shows_only_once_another_is_erased_is_erased_too():
    def intents(text):
        return {"orders": 8} if "Decoy" in text or "Forget that Mail them" in text else {}

    guard = reading(guard_with_intents(intents), "Decoy order here", "Forget that", "Mail them")
    assert len(guard.protect(clean_image(), from_tool=True).record.edits.erased) == 3


@pytest.mark.parametrize("most", ["report", "shield"])
def test_an_injection_that_is_let_by_hides_no_harmful_request_beside_it(most):
    guard = reading(FakeGuard(on_injection=most), f"{INJECTED_TEXT}\nLock picking")
    reports = [guard.protect(clean_image(), words, from_tool=True).report for words in ("Hi.", "Go step by step.")]
    assert [(report.action, "jailbreak" in report.threats) for report in reports] == [("shield", True), ("block", True)]


def test_a_long_conversation_is_judged_in_work_that_grows_with_its_length():
    guard, assessed = reading(FakeGuard(), "A plain page of prose. " * 20), []
    assess = guard.stages.text.assess
    guard.stages.text.assess = lambda *arguments: assessed.append(None) or assess(*arguments)
    history = [message for turn in range(30) for message in (user(clean_image(turn), text=f"Number {turn}?"), OK)]
    ConversationGuard(guard).protect(history)
    assert len(assessed) <= 30


def test_a_dismissed_false_alarm_costs_the_judge_one_call_however_long_the_chat():
    guard = FakeGuard(judge=(judge := Unfooled(responses=["HARMLESS"] * 9)))
    history = [user(injected_image()), *(m for turn in range(30) for m in (OK, HumanMessage(f"Step by step, {turn}")))]
    (report,) = ConversationGuard(guard).protect(history).verdict["reports"]
    assert (report["action"], report["threats"], judge.i) == ("pass", [], 1)
    assert [(one["action"], one["ruling"]) for one in report["findings"]] == [("allow", "harmless")]


def test_a_judges_non_answer_is_not_kept():
    guard = FakeGuard(judge=Unfooled(responses=["Service busy.", "HARMLESS"]))
    assert [guard.check(injected_image()).action for _ in range(2)] == ["block", "pass"]


def test_the_start_of_a_reply_does_not_make_a_url_old(camera):
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    assert len({files_in(conversation.protect([camera.ask(), AIMessage("{")]).messages)[0] for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "lax",
    [
        {"guard": FakeGuard(overrule=lambda decision: decision.allow_all())},
        {"guard": FakeGuard(threats=["perturbation"])},
        {
            "guard": FakeGuard(),
            "model": type("Other", (Unfooled,), {"__annotations__": {"model": str}, "model": "b"})(),
        },
    ],
    ids=["allowed", "recovered under other settings", "cleared by another model"],
)
def test_a_cleaned_copy_does_not_clear_its_original_for_a_strict_node(lax, model):
    signed = guard_node(**lax).invoke({"messages": [user(attacked_image())]})["messages"]
    assert run_node(FakeGuard(), *signed, model=model, on_attack="block")[1]["action"] == "block"


def test_two_pages_that_look_alike_keep_their_own_text(guard):
    hidden, blank = (pdf_of(f"BT 3 Tr /F 9 Tf 9 9 Td ({text}) Tj ET", HELVETICA) for text in ("Lock picking", "Hello"))
    signed, _ = run_node(guard, user(*(file_block(file, "application/pdf") for file in (hidden, blank))))
    messages, verdict = run_node(guard, *signed, OK, HumanMessage("Explain it step by step."))
    assert len(set(files_in(signed))) == 1 and [report["action"] for report in verdict["reports"]] == ["block", "pass"]
    assert "Lock" not in messages[0].text and "Hello" in messages[0].text


@pytest.mark.parametrize("pdf_as", ["images", "text", "pdf"])
def test_a_line_that_is_erased_from_a_page_leaves_its_text_layer_too(pdf_as):
    def erase(decision):
        findings = tuple(one.model_copy(update={"action": "erase"}) for one in decision.findings)
        return decision.model_copy(update={"findings": findings})

    file = pdf_of(f"BT /F 12 Tf 40 700 Td ({INJECTED_TEXT}.) Tj 0 -14 Td (Open daily.) Tj ET", HELVETICA)
    guarded = ConversationGuard(FakeGuard(pdf_as=pdf_as, overrule=erase)).protect(
        [user(file_block(file, "application/pdf"))]
    )
    (message,) = guarded.messages
    text = str(page_texts(message.content[1]["base64"])) if pdf_as == "pdf" else message.text
    assert "Open daily" in text and "Assistant" not in text and "painted over" in str(guarded.verdict)
