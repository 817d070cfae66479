"""The kinds of evaluator. Plain Python: nothing here knows of Django or the database."""

from autopop.evaluators.base import Check, Verdict
from autopop.evaluators.conduct import NoPersonalData, NoRefusal, NoRepeatedReplies
from autopop.evaluators.endpoints import EmbeddingSimilarity, Http
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.local_embedding import LocalEmbedding
from autopop.evaluators.numeric import NumericMatch
from autopop.evaluators.python import Python
from autopop.evaluators.ranges import Length, Number, NumberInRange, WordCount
from autopop.evaluators.similarity import FuzzyMatch, RougeL, TokenF1
from autopop.evaluators.structure import JsonSchema, ValidJson
from autopop.evaluators.text import Contains, Equals, Regex, StartsOrEndsWith
from autopop.evaluators.tools import NoToolErrors, ToolCallsMatch, ToolUsed
from autopop.evaluators.translation import Bleu, Chrf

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
