"""Which of an app's options go with the guard's own calls.

Whatever isn't named here goes along: a field that we don't know may be a credential, or forbid retention.
"""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel

_TOOLS = r"""(.*_)?(tools?|functions?|mcp)(_.*)? | (.*_)?(web|enable)_search.* | search_.* | plugins | features | skills
    | (reuse_last_)?container | data_sources | connectors | documents | files | include | strict"""
_PROMPTS = r"system(_.*)? | instructions? | preamble | prompt | messages | prediction | cached_content"
_HISTORY = r"conversation | (use_)?previous_.* | (.*_)?history | context_management | background"
_FORMS = r"""(.*_)?(format|schema|grammar|modalities) | response_mime_type | text | audio | guided_.* | structured_.*
    | stop(_.*)? | n | logit_bias | (top_)?logprobs | stream(_options)? | echo | continue_final_message
    | add_generation_prompt"""
# A server may answer a second call with the first one's id from its store, or add it to that conversation.
_IDS = r"""(.*_)?(request|trace|span|parentspan|correlation|invocation|run|generation|message|chat|thread|session
    |conversation)_?id | (.*_)?idempotency.* | traceparent | tracestate | baggage | (x_)?b3(_.*)? | sentry_trace
    | x_datadog_.* | x_cloud_trace_context | cf_ray | x_request_start | (.*_)?retry_count"""
_APPS_OWN = re.compile("|".join([_TOOLS, _PROMPTS, _HISTORY, _FORMS, _IDS, "callbacks"]), re.VERBOSE)
_ID = re.compile(_IDS, re.VERBOSE)

_NESTED = {"model_kwargs", "extra_body", "metadata", "output_config", "additional_model_request_fields", "google"}

LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
"""The names that providers have for the length of an answer."""
_SAMPLING = {*LIMITS, *"temperature top_p top_k min_p seed frequency_penalty presence_penalty".split()}


def is_request_id(name: str) -> bool:
    """Whether a header or a field ties a call to one request or conversation of the app's."""
    return bool(_ID.fullmatch(_snake_case(name)))


def kept(options: Mapping[str, Any], *, was_stored: bool = False) -> dict[str, Any]:
    """The options without the app's tools, prompts, history and form of answer."""
    was_stored = was_stored or options.get("store") is True
    result = {}
    for name, value in options.items():
        # OpenAI takes metadata only with a completion that it stores.
        if _APPS_OWN.fullmatch(_snake_case(name)) or (name == "metadata" and was_stored):
            continue
        if name == "store" and value is True:
            value = False
        elif name == "extra_headers" and isinstance(value, Mapping):
            value = {header: text for header, text in value.items() if not is_request_id(header)}
        elif name in _NESTED and value and isinstance(value, Mapping):
            value = kept(value, was_stored=was_stored)
            if not value:
                continue
        result[name] = value
    return result


def routing(options: Mapping[str, Any]) -> dict[str, Any]:
    """What is kept of one call's options. Its sampling and length suit the app's question, not ours."""
    return {name: value for name, value in kept(options).items() if name not in _SAMPLING}


def stripped(model: BaseChatModel, options: Mapping[str, Any]) -> BaseChatModel:
    """The model with only the kept options of its constructor, for a call with `options`."""
    fields, given = type(model).model_fields, dict(model)
    # As fields these two are a scripted model's own replies. Only a request has them as options.
    wanted = kept(given) | {name: given[name] for name in ("messages", "text") if name in given}
    changes = {
        name: wanted[name] if name in wanted else field.get_default(call_default_factory=True)
        for name, field in fields.items()
        if name in wanted or not field.is_required()
    }
    if model.cache or get_llm_cache():
        changes["cache"] = False
    # ChatOpenAI chooses its API by the options that we drop, and the Responses API stores unless told not to.
    if (is_responses := getattr(model, "_use_responses_api", None)) and is_responses(given["model_kwargs"] | options):
        changes |= {"use_responses_api": True, "store": False}
    changes = {name: value for name, value in changes.items() if value is not given[name] and value != given[name]}
    return model.model_copy(update=changes) if changes else model


def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(name)).lower()
