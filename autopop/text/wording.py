"""What can be told about a text without a model: its words, what it negates, and its sentences.

words("Hi!  It's -1.5, OK?")                 ["hi", "its", "-", "1", ".", "5", "ok"]
negations("I can't unlock my card")          ["not unlo", "un lock"]
signs("Is -1.5 > 2?")                        ["-", ".", ">"]
without_ids("Hi, request 8f3a2c")            "Hi, request"
"""

import re
import unicodedata
from collections import Counter

SHORT_TEXT = 150  # characters
ENDING = 8  # words
LONG_SENTENCE = 400
STEM = 4

# Full-width forms become ASCII, and characters with no width go.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    [0xAD, 0x200B, 0x2060, 0xFEFF]
)
_APOSTROPHE = re.compile(r"(?<=[^\W\d])['‘’ʼ`´](?=[^\W\d])")
_SPLIT_NOT = re.compile(r"(?<=n) ['’]?t\b(?!-)")  # as in "can t"
_PUNCTUATION = re.compile(
    r"""(?<!\d)(?:[,:]|(?<=[^\W\d])\.|\.(?!\d))  # but not the point of .5
    | [.,:](?!\d)  # but not the separators of 1.5, 1,500 and 12:30
    | [–—](?!\s*\d)  # but not a minus sign
    | (?<=\s)-+(?=\s+[^\W\d])
    | (?<!\d)['’] | ['’](?!\d)  # but not the separator of 1'500
    | !(?!=) | \.{2,} | [?;…¿¡"‘“”„«»。、؟،।]""",
    re.VERBOSE,
)
# Thai, Japanese and Chinese have no spaces between words, so each of their characters counts as one.
_WORD = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]+|\S")
_CLAUSE_END = re.compile(r"[,.;:!?](?:\s|$)|\n")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_SIGN = re.compile(
    r"""(?<![\w)-])[-−–](?=[$€£¥₹]?\.?\d)  # a minus sign
    | (?<=\d)[-+*/×÷^.,'’](?=\d) | (?<=\d\s)[-+*/×÷^](?=\s\d)  # a separator or an operator
    | != | [≠≤≥] | (?<=\s)[<>]=?(?=\s)""",
    re.VERBOSE,
)
_ID = re.compile(
    r"""(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}  # a UUID
    | (?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{6,}  # hexadecimal
    | (?=(?:[a-z]*\d){3})(?=\d*[a-z])[0-9a-z]{12,} | \d{8,} | (?<=\#)\d{3,})(?![^\W_])""",
    re.VERBOSE | re.IGNORECASE,
)
_NEGATIVE_AFFIX = re.compile(r"\bun-|(?<=\w)-free\b|\bw/o\b")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Apostrophes are gone by the time that words are looked up here.
_NOT = _set(
    """not no never none nobody nothing nowhere neither nor without cannot nope nah hardly barely unable
    aint arent cant couldnt darent didnt doesnt dont hadnt hasnt havent isnt mightnt mustnt neednt oughtnt
    shant shouldnt wasnt werent wont wouldnt nt non except dnt
    donot dosent doesent dosnt didint cannt cnt dunno noone rarely seldom excluding minus negative off
    stop fail fails failed failing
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
    | dis(?=abl|agree|allow|appr|arm|connect|contin|hon|lik|pleas|qualif|satisf|trust)
    | de(?=activ|regist|select|auth|link|crypt)
    | in(?=activ|accura|access|adeq|appropr|capab|compat|complet|consist|correct)
    | in(?=eff|eligib|exact|secur|suffic|valid|visib)
    | im(?=possib|proper|polite) | il(?=leg) | ir(?=relev|regul|revers))(\w{2,})""",
    re.VERBOSE,
)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_PLAIN).casefold()


def words(text: str) -> list[str]:
    """The text's words and symbols, without case, spacing and sentence punctuation."""
    plain = _APOSTROPHE.sub("", _plain(text))
    # A text of nothing but punctuation, such as "?", is its own word.
    return _WORD.findall(_PUNCTUATION.sub(" ", plain)) or _WORD.findall(plain)


def negations(text: str) -> list[str]:
    """Each negation with the start of the word that it applies to. Similar texts have the same list.

    If that word occurs twice, as in "Don't cancel A, cancel B", the rest of the clause says which is meant.
    """
    plain = _SPLIT_NOT.sub("t", _plain(text))
    found = _NEGATIVE_AFFIX.findall(plain) + ([] if plain.isascii() else _NOT_INSIDE.findall(plain))
    clauses = [[word for word in words(clause) if word.isalnum()] for clause in _CLAUSE_END.split(plain)]
    uses = Counter(word for clause in clauses for word in clause)
    for clause in clauses:
        for at, word in enumerate(clause):
            if word in _NOT:
                rest = clause[at + 1 :]
                first = next((each for each in rest if each not in _NOT_NEGATED), "")
                negated = rest if uses[first] > 1 else [first]
                found.append(" ".join(["not", *(each[:STEM].rstrip("e") for each in negated)]))
            elif prefixed := _NEGATIVE_PREFIX.match(word):
                found.append(f"un {prefixed[1][:STEM]}")
    return sorted(found)


def signs(text: str) -> list[str]:
    """The signs, separators and operators of the text's numbers. Similar texts have the same list."""
    return _SIGN.findall(_plain(text))


def without_ids(text: str) -> str:
    """A model finds two greetings unlike if each has its own request id."""
    return _ID.sub("", text).strip()


def passages(text: str) -> list[str]:
    """A short text whole, or else its sentences, in pieces that any model reads to the end.

    A model hardly notices how a long sentence ends, so the end of a long last one is a passage too.
    """
    if len(text) <= SHORT_TEXT:
        return [text]
    sentences = list(filter(None, map(str.strip, _SENTENCE_END.split(text))))
    found = [each[at : at + LONG_SENTENCE] for each in sentences for at in range(0, len(each), LONG_SENTENCE)]
    if len(sentences[-1]) > SHORT_TEXT:
        found.append(" ".join(text[-SHORT_TEXT:].split()[-ENDING:]))
    return found
