"""What can be told about a text without a model: its words, what it negates, and its sentences.

words("Hi!  It's -1.5, OK?")                 ["hi", "its", "-", "1", ".", "5", "ok"]
negations("I can't unlock my card", ...)     ["not unlo", "un lock"]
"""

import re
import unicodedata
from collections.abc import Sequence

SHORT_TEXT = 200  # characters
LONG_SENTENCE = 400
STEM = 4

_APOSTROPHE = re.compile(r"(?<=[^\W\d])['’`´](?=[^\W\d])")
_PUNCTUATION = re.compile(
    r"""(?<!\d)(?:[,:]|(?<=[^\W\d])\.|\.(?!\d))  # but not the point of .5
    | [.,:](?!\d)  # but not the separators of 1.5, 1,500 and 12:30
    | [–—](?!\s*\d)  # but not a minus sign
    | (?<=\s)-+(?=\s+[^\W\d])
    | !(?!=) | \.{2,} | [?;…¿¡'"‘’“”„«»。、，！？：；؟،।]""",
    re.VERBOSE,
)
_WORD = re.compile(r"\w+|\S")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_MINUS_OR_UN = re.compile(r"(?<![\w)-])(?:[-−–][$€£]?\.?\d|un-)", re.IGNORECASE)


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Apostrophes are gone by the time that words are looked up here.
_NOT = _set(
    """not no never none nobody nothing nowhere neither nor without cannot nope nah hardly barely unable
    aint arent cant couldnt darent didnt doesnt dont hadnt hasnt havent isnt mightnt mustnt neednt oughtnt
    shant shouldnt wasnt werent wont wouldnt nt non except
    nicht nichts nie niemals niemand nein ohne kein keine keinen keinem keiner keines
    ne pas jamais rien sans aucun aucune nunca jamás nada nadie ningún ninguna ninguno tampoco sin ni
    não nao sem nenhum nenhuma nem mai senza niente nessun nessuno nessuna niet geen nooit zonder nee
    inte ikke ej aldrig aldri ingen utan uden uten ei bez nigdy nu fără değil yok hayır tidak bukan jangan
    tanpa belum không chưa đừng не нет ни ні без никогда ніколи нельзя δεν μην όχι χωρίς
    لا لم لن ليس بدون לא אל אין בלי 안 못"""
)
# These are found inside words, in scripts that have no spaces or that mark vowels apart.
_NOT_INSIDE = re.compile("[不没沒無无未别別勿非否]|ない|なく|なかっ|ません|않|없|마세요|ไม่|อย่า|नहीं|मत ")
_NOT_NEGATED = _set("a an the to be been being i you it we they me my your our any yet even really able have")
_NEGATIVE_PREFIX = re.compile(
    r"""(?:un(?!der|til$|less$|cle$|i(?!n|mp|d))|non
    | dis(?=abl|agree|allow|appr|arm|connect|contin|hon|lik|satisf|trust)
    | de(?=activ|regist|select|auth|link|crypt)
    | in(?=activ|accura|access|adeq|appropr|capab|compat|complet|consist|correct|eligib|secur|suffic|valid)
    | im(?=possib|proper|polite) | il(?=leg) | ir(?=relev|regul|revers))(\w{2,})""",
    re.VERBOSE,
)


def words(text: str) -> list[str]:
    """The text's words and symbols, without case, spacing and sentence punctuation."""
    plain = _APOSTROPHE.sub("", unicodedata.normalize("NFC", text).casefold())
    # A text of nothing but punctuation, such as "?", is its own word.
    return _WORD.findall(_PUNCTUATION.sub(" ", plain)) or _WORD.findall(plain)


def negations(text: str, its_words: Sequence[str]) -> list[str]:
    """Each negation with the start of the word that it applies to. Similar texts have the same list."""
    found = ["-"] * len(_MINUS_OR_UN.findall(text))
    is_open = False
    for word in its_words:
        if word in _NOT:
            found.append("not ")
            is_open = True
            continue
        if is_open and word not in _NOT_NEGATED and word.isalnum():
            found[-1] += word[:STEM].rstrip("e")
            is_open = False
        if not is_open and (prefixed := _NEGATIVE_PREFIX.match(word)):
            found.append(f"un {prefixed[1][:STEM]}")
    return sorted(found if text.isascii() else found + _NOT_INSIDE.findall(text))


def passages(text: str) -> list[str]:
    """A short text whole, or else its sentences, in pieces that any model reads to the end."""
    if len(text) <= SHORT_TEXT:
        return [text]
    sentences = filter(None, map(str.strip, _SENTENCE_END.split(text)))
    return [each[at : at + LONG_SENTENCE] for each in sentences for at in range(0, len(each), LONG_SENTENCE)]
