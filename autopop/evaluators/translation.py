"""sacrebleu's sentence scores, divided by 100."""

from typing import Any, Literal

from pydantic import Field

from autopop.evaluators.similarity import Similarity
from autopop.evaluators.words import KANA, SOUTHEAST_ASIAN, UNSPACED, CaseSensitive, normal, pattern, words


class _Sacrebleu(Similarity):
    case_sensitive: CaseSensitive = True
    normalize: bool = Field(
        False,
        title="Unify accents",
        description="Treat the ways to encode a letter such as é as one. sacrebleu itself does not.",
    )

    def _score(self, metric: Any, output: str, expected: str) -> float:
        if self.normalize:
            output, expected = normal(output), normal(expected)
        return float(metric.sentence_score(output, [expected]).score)


class Bleu(_Sacrebleu):
    """Scores from 0 to 1 how many runs of up to four words the output shares with the expected answer."""

    kind = "bleu"
    title = "BLEU"

    tokenizer: Literal["auto", "13a", "intl", "zh", "char", "none"] = Field(
        "auto",
        description="How sacrebleu splits words. Auto goes by the expected answer: zh for Chinese, "
        "char for Japanese, Thai and the like, and else 13a.",
    )

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

        name = _tokenizer_for(expected) if self.tokenizer == "auto" else self.tokenizer
        metric: Any = BLEU(lowercase=not self.case_sensitive, tokenize=name, effective_order=True)
        score = self._score(metric, output, expected)
        if name != "none":
            # Each would keep the last 65,536 texts in memory.
            metric.tokenizer.__call__.cache_clear()
            TokenizerRegexp.__call__.cache_clear()
        return score / 100, f"BLEU {score:.1f}, with the {name} tokenizer"


class Chrf(_Sacrebleu):
    """Scores from 0 to 1 how many runs of characters the output shares with the expected answer."""

    kind = "chrf"
    title = "chrF"

    word_order: int = Field(
        0, ge=0, le=4, title="Runs of words", description="Also count runs of this many words. 2 is chrF++."
    )

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        from sacrebleu.metrics.chrf import CHRF

        metric = CHRF(word_order=self.word_order, lowercase=not self.case_sensitive)
        score = self._score(metric, output, expected)
        return score / 100, f"chrF{'+' * self.word_order} {score:.1f}"


def _tokenizer_for(text: str) -> str:
    letters = "".join(pattern(UNSPACED).findall(text))
    if 2 * len(letters) <= len(words(text)):
        return "13a"
    return "char" if pattern(f"[{KANA}{SOUTHEAST_ASIAN}]").search(letters) else "zh"
