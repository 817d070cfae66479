import pytest
import sacrebleu

from autopop.evaluators.base import CannotScore
from tests.helpers.judging import judge

SCORES = ["fuzzy_match", "token_f1", "rouge_l", "bleu", "chrf"]
# sacrebleu's tokenizer, a text, a near one and a far one
TEXTS = [
    ("13a", "We will send your parcel early on Monday.", "We will send your parcel early on Friday.", "No"),
    (
        "13a",
        "Мы отправим вашу посылку рано утром в среду",
        "Мы отправим вашу посылку рано утром в субботу",
        "Да",
    ),
    ("zh", "我们会在星期一早上寄出您的包裹", "我们会在星期一早上寄出您的包", "不行"),
    ("char", "月曜日の朝にお荷物を発送いたします", "火曜日の朝にお荷物を発送いたします", "ダメ"),
    ("char", "เราจะส่งพัสดุของคุณในเช้าวันจันทร์", "เราจะส่งพัสดุของคุณในเช้าวันศุกร์", "ไม่"),
]


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("texts", TEXTS)
def test_the_same_text_scores_one_and_a_near_one_nearly_in_any_script(kind, texts):
    same, near, far, empty = (judge(kind, output=t, expected=texts[1]).score for t in (*texts[1:], ""))
    assert same == 1 > near > 0.7 > 0.2 > far >= empty == 0


@pytest.mark.parametrize(("tokenizer", "text", "near", "far"), TEXTS)
def test_bleu_and_chrf_equal_sacrebleus(tokenizer, text, near, far):
    for output in (near, far, near.upper(), text[:9]):
        bleu = sacrebleu.sentence_bleu(output, [text], tokenize=tokenizer).score
        chrf = sacrebleu.sentence_chrf(output, [text]).score
        ours = [100 * judge(kind, output=output, expected=text).score for kind in ("bleu", "chrf")]
        assert ours == pytest.approx([bleu, chrf], abs=1e-9)


def test_bleu_keeps_no_texts_in_memory():
    judge("bleu", output="a b", expected="a c")
    assert sacrebleu.BLEU().tokenizer.__call__.cache_info().currsize == 0


def test_only_rouge_minds_the_order_of_words():
    values = {"output": "c b a a", "expected": "A, b, c, d."}
    assert judge("token_f1", **values).score == 0.75
    assert judge("rouge_l", **values).score == 0.25


@pytest.mark.parametrize("negate", [False, True])
def test_a_pass_mark_can_be_negated_and_the_score_stays(negate):
    verdict = judge(
        "fuzzy_match", {"threshold": 0.75, "negate": negate}, output="cafe", expected="cafe\u0301"
    )
    assert verdict.passed == (not negate)
    assert verdict.score == 0.75


@pytest.mark.parametrize("kind", SCORES)
def test_a_huge_text_or_an_empty_reference_is_an_error(kind):
    with pytest.raises(CannotScore, match="MAX_COMPARED_CHARACTERS"):
        judge(kind, output="a" * 100_001, expected="a")
    with pytest.raises(CannotScore, match="is empty"):
        judge(kind, output="a", expected=" ")


def test_the_english_model_does_not_score_a_script_that_it_cannot_read():
    with pytest.raises(CannotScore, match="cannot read the script"):
        judge("local_embedding", {"model": "english"}, output="ขอบคุณมาก", expected="พัสดุของคุณ")


def test_local_embeddings_go_by_meaning():
    same, near, far = (
        judge("local_embedding", {"model": "english"}, output=output, expected="We will refund you.").score
        for output in ("We will refund you.", "You will get your money back.", "Owls hunt at night.")
    )
    assert same == 1 > near > 0.5 > far
