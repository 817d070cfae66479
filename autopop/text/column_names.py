"""The names that people give to columns, and to evaluators' inputs, that mean the same thing."""

import re

# Each entry lists names with the same meaning, the likeliest first.
SYNONYMS = [
    "input question query prompt user_input user_message instruction problem",
    "output response completion prediction generated_answer model_output reply actual answer",
    "expected expected_output expected_answer best_answer ground_truth reference reference_answer "
    "correct_answer gold ideal target",
    "messages history conversation transcript chat_history dialogue",
    "context contexts retrieved_context retrieved_contexts documents passages knowledge",
    "tool_calls tools_called function_calls",
    "expected_tool_calls expected_calls expected_tools reference_tool_calls",
]


def normalized(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


_MEANINGS = {normalized(name): names[0] for names in map(str.split, SYNONYMS) for name in names}


def meaning_of(name: str) -> str:
    """The first of the name's synonyms, such as `output` for `Response`. It is empty for an unknown name."""
    return _MEANINGS.get(normalized(name), "")


def rank_of(name: str) -> int:
    """Sorts synonyms with the likeliest first, and unknown names last."""
    return [*_MEANINGS, normalized(name)].index(normalized(name))
