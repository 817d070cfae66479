"""The filter language, which list pages, previews, explanations, backfills and workers all share."""

from autopop.filters.filterset import ConversationFilter, candidates, check, matching, matching_sessions
from autopop.filters.syntax import Condition, parse, unparse
from autopop.filters.vocabulary import FIELDS, OPERATORS

__all__ = [
    "FIELDS",
    "OPERATORS",
    "Condition",
    "ConversationFilter",
    "candidates",
    "check",
    "matching",
    "matching_sessions",
    "parse",
    "unparse",
]
