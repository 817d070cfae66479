"""Names groups of texts by the words that are common in each and rare in the others."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import TypeVar

from autopop.evaluators.words import words

Key = TypeVar("Key", bound=Hashable)

NAME_WORDS = 3
MIN_TEXTS = 3  # A word in fewer of a group's texts may be one person's, so it is never in a name.
_STOP_WORDS = """
a about after again all also am an and any anything are as at be because been before being but by can can't
cannot could did didn't do does doesn't doing don't for from get getting give go going got had has hasn't have
haven't having he hello help her here hey hi him his how i i'd i'll i'm i've id if in into is isn't it it's
its just know let like looking make may me might more much my need no not now of ok okay on one or our out
please really see she should so some something still sure tell than thank thanks that that's the their them
then there these they this those to up us very want was wasn't way we were what what's when where where's
which who why will wish with won't would yes yet you you're your
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


def words_of(text: str) -> list[str]:
    """The words that a name may have, in their order and each once."""
    found = (word for word in words(text) if word not in STOP_WORDS and len(word) <= 30)
    return list(dict.fromkeys(word for word in found if not any(map(str.isdigit, word))))


def common_words(texts: Collection[str]) -> Counter[str]:
    """Count the texts that have each word, for the words that enough of them have."""
    counts = Counter(word for text in texts for word in words_of(text))
    return Counter({word: count for word, count in counts.items() if count >= MIN_TEXTS})


def names(groups: Mapping[Key, Collection[str]], *, taken: Collection[str] = ()) -> dict[Key, str]:
    """Return a name such as "Card, lost, stolen" for each group. It is empty if the texts share no word."""
    counts = {key: common_words(texts) for key, texts in groups.items()}
    spread: defaultdict[str, float] = defaultdict(float)
    for key, found in counts.items():
        for word, count in found.items():
            spread[word] += count / len(groups[key])
    used, result = set(taken), {}
    for key, found in counts.items():
        scores = {word: n * math.log(1 + len(groups) / spread[word]) for word, n in found.items()}
        best: list[str] = []
        for word in sorted(scores, key=lambda word: (-scores[word], word)):
            if len(best) >= NAME_WORDS and (_joined(best) not in used or len(best) > NAME_WORDS + 1):
                break
            # Forms of one word, such as "refund" and "refunded", would say nothing more.
            if not any(word[:5].removesuffix("s") == other[:5].removesuffix("s") for other in best):
                best.append(word)
        result[key] = _joined(best)
        used.add(result[key])
    return result


def placeholder(topic_id: int) -> str:
    return f"Topic {topic_id}"


def _joined(chosen: list[str]) -> str:
    return ", ".join(chosen).capitalize()[:100]
