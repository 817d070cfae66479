"""The kinds of evaluator. They are plain Python, and know nothing of Django or the database."""

from autopop.evaluators.base import Check, Verdict
from autopop.evaluators.custom import Http, Python
from autopop.evaluators.embeddings import EmbeddingSimilarity, LocalEmbedding
from autopop.evaluators.guardrails import NoPersonalData, NoRefusal, NoRepeatedReplies
from autopop.evaluators.json_checks import JsonSchema, ValidJson
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.numeric import Length, Number, NumberInRange, NumericMatch, WordCount
from autopop.evaluators.similarity import Bleu, Chrf, FuzzyMatch, RougeL, TokenF1
from autopop.evaluators.text import Contains, Equals, Regex, StartsOrEndsWith
from autopop.evaluators.tools import NoToolErrors, ToolCallsMatch, ToolUsed

KINDS: dict[str, type[Check]] = {
    check.kind: check
    for check in (
        Equals,
        Contains,
        StartsOrEndsWith,
        Regex,
        Length,
        WordCount,
        NumberInRange,
        Number,
        NumericMatch,
        ValidJson,
        JsonSchema,
        NoPersonalData,
        NoRefusal,
        NoRepeatedReplies,
        FuzzyMatch,
        TokenF1,
        RougeL,
        Bleu,
        Chrf,
        EmbeddingSimilarity,
        LocalEmbedding,
        ToolUsed,
        ToolCallsMatch,
        NoToolErrors,
        LlmJudge,
        Python,
        Http,
    )
}

__all__ = ["KINDS", "Check", "Verdict"]
