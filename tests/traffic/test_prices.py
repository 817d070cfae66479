import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from autopop.traffic.prices import cost_of

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
CALL = {"input_tokens": 1000, "output_tokens": 100}


def library_cost(provider, model, *, at=NOON, **counts):
    price = calc_price(Usage(**counts), model, provider_id=provider, genai_request_timestamp=at)
    return float(price.total_price)


def test_a_call_costs_its_tokens_at_list_price():
    assert cost_of("gpt-4o-2024-08-06", **CALL) == 0.0035


@pytest.mark.parametrize(
    "counts",
    [
        {"input_tokens": 0, "output_tokens": 0},
        {"input_tokens": 1234, "output_tokens": 567},
        {"input_tokens": 9000, "output_tokens": 50, "cache_read_tokens": 7000, "cache_write_tokens": 1500},
        {"input_tokens": 200_000, "output_tokens": 10},
        {"input_tokens": 200_001, "output_tokens": 10},
        {"input_tokens": 900_000, "output_tokens": 10, "cache_read_tokens": 800_000},
    ],
)
def test_every_model_costs_what_the_library_says(counts):
    ours = {
        (provider.id, model.id): cost
        for provider in providers
        for model in provider.models
        if (cost := cost_of(f"{provider.id}/{model.id}", at=NOON, **counts)) is not None
    }
    assert len(ours) > 2000
    assert ours == pytest.approx({key: library_cost(*key, **counts) for key in ours}, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [
        (" GPT-4o ", "openai", "gpt-4o"),
        ("gpt-4o-mini-2024-07-18", "openai", "gpt-4o-mini"),
        ("gpt-4o-2024-05-13", "openai", "gpt-4o-2024-05-13"),
        ("gpt-5.2-20251211", "openai", "gpt-5.2"),
        ("chatgpt-4o-latest", "openai", "chatgpt-4o-latest"),
        ("openai/gpt-4o", "openai", "gpt-4o"),
        ("openai:gpt-4o", "openai", "gpt-4o"),
        ("ft:gpt-4o-mini-2024-07-18:acme::9xYz", "openai", "ft:gpt-4o-mini-2024-07-18"),
        ("azure/gpt-4.1", "azure", "gpt-4.1"),
        ("claude-sonnet-4-20250514", "anthropic", "claude-sonnet-4-0"),
        ("claude-3-5-haiku-latest", "anthropic", "claude-3-5-haiku"),
        ("claude-3-5-sonnet-v2@20241022", "anthropic", "claude-3-5-sonnet"),
        ("anthropic/claude-sonnet-4.5", "anthropic", "claude-sonnet-4-5"),
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("gemini-2.0-flash-001", "google", "gemini-2.0-flash"),
        ("gemini/gemini-2.5-pro-preview-05-06", "google", "gemini-2.5-pro"),
        ("vertex_ai/gemini-2.5-pro", "google", "gemini-2.5-pro"),
        ("projects/p/locations/eu/publishers/google/models/gemini-2.5-pro", "google", "gemini-2.5-pro"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws", "us.anthropic.claude-sonnet-4-5-20250929"),
        ("global.anthropic.claude-opus-4-6-v1", "aws", "global.anthropic.claude-opus-4-6"),
        ("bedrock/amazon.nova-pro-v1:0", "aws", "amazon.nova-pro-v1:0"),
        (
            "arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0",
            "aws",
            "amazon.nova-pro-v1:0",
        ),
        ("groq/llama-3.3-70b-versatile", "groq", "llama-3.3-70b-versatile"),
        ("openrouter/openai/gpt-4o-mini", "openrouter", "openai/gpt-4o-mini"),
        ("mistral-large-latest", "mistral", "mistral-large"),
    ],
)
def test_a_model_is_found_by_the_name_that_senders_give_it(name, provider, model):
    assert cost_of(name, at=NOON, **CALL) == pytest.approx(library_cost(provider, model, **CALL))


@pytest.mark.parametrize(
    "name",
    [
        "",
        "our-own-model",
        "gpt-4o-ultra",
        "claude-opus-4-19",
        "gemini-1.5-flash-8b",
        "my-gemini-1.5-pro-tune",
        "deepseek-r1-distill-qwen-7b",
        "deepseek-r1:7b",
        "deepseek-r1:latest",
        "ollama/deepseek-r1",
        "llama-3.3-70b-versatile",
        "openai/whisper-1",
        "gpt-4o" + " " * 300,
    ],
)
def test_a_model_with_no_price_of_its_own_for_tokens_has_no_cost(name):
    assert cost_of(name, **CALL) is None


@pytest.mark.parametrize(
    "counts",
    [{"input_tokens": None}, {"output_tokens": None}, {"output_tokens": -1}, {"cache_read_tokens": 1001}],
)
def test_missing_or_impossible_counts_have_no_cost(counts):
    assert cost_of("gpt-4o", **CALL | counts) is None


@pytest.mark.parametrize(
    ("model", "dear", "cheap"),
    [
        ("o3", datetime(2025, 5, 1, tzinfo=UTC), NOON),
        ("deepseek-chat", datetime(2025, 5, 1, 16, 29, tzinfo=UTC), datetime(2025, 5, 1, 16, 30, tzinfo=UTC)),
    ],
)
def test_a_call_has_the_price_of_its_time(model, dear, cheap):
    assert cost_of(model, at=cheap, **CALL) < cost_of(model, at=dear, **CALL)


def test_dollar_prices_are_not_passed_off_as_another_currency(settings):
    settings.CURRENCY = "EUR"
    assert cost_of("gpt-4o", **CALL) is None


def test_the_price_table_is_not_loaded_until_it_is_needed():
    code = "import sys, autopop.traffic.prices; print('genai_prices' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
