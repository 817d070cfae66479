"""Searches runs by their names and metadata, for the history's page and the API."""

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from autopop.models import EvaluationRun
from autopop.text import jsontext


def matching(runs: QuerySet[EvaluationRun], words: str) -> QuerySet[EvaluationRun]:
    """The runs that have each of the words in their name or metadata, in any case."""
    runs = runs.alias(metadata_text=Cast("metadata", TextField()))
    for word in jsontext.storable(words[:500]).split():
        as_json = jsontext.encode(word).decode()[1:-1]
        runs = runs.filter(Q(name__icontains=word) | Q(metadata_text__icontains=as_json))
    return runs
