"""These use the real English model, which the first run downloads."""

import numpy as np
import pytest

from autopop.text import calibration, diversity, embeddings, similarity
from autopop.text.similarity import Fingerprint, Index

POLICY = " ".join(
    f"Rule {number} of our policy covers returns of goods within a month." for number in range(90)
)
LOOKED = (
    "I have checked with my neighbours and with the post office as you suggested, "
    "and also looked in the shed and behind the bins in the yard"
)


def score(one, other, *, by_meaning=True):
    """Of two rows, each a tuple of cells or else one cell."""
    rows = [each if isinstance(each, tuple) else [each] for each in (one, other)]
    first, second = similarity.fingerprints(rows, embeddings.load() if by_meaning else None)
    index = Index()
    index.add({1: first})
    [found] = index.nearest([second])
    return found[1] if found else 0


def said(text, **more):
    return [{"role": "user", "content": text, **more}, {"role": "assistant", "content": "One moment."}]


def called(name, call_id="1"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("hi", " Hi! "),
        ("Well... it's late, OK?", "well it’s\nlate ok"),
        ("It costs 1.5.", "it costs 1.5"),
        ("2+2", "2 + 2"),
        ("Order 5, please", "order 5 please"),
        ("你好。", "你好"),
        ("你好 吗", "你好吗"),
        ("ＨＩ\u200b", "hi"),
        (called("find", "call_1"), called("find", "call_2")),
        (called("find", "1")[0]["tool_calls"], [{"id": "2", "name": "find", "arguments": "{}"}]),
        ({"a": "Hi", "b": 1}, '{"b": 1, "a": "hi!"}'),
        (said("Hi", id="m1"), said("hi", id="m2")),
        (("hi", None), ("hi", "")),
    ],
)
def test_the_same_words_score_one(one, other):
    assert score(one, other, by_meaning=False) == score(one, other) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *[("-5", "5"), ("1.5", "15"), ("1.5", "1,5"), ("1.5", "1 5"), (".5", "5"), ("–5", "5"), ("$5", "5")],
        *[("a != b", "a = b"), ("C++", "C"), ("👍", "👎"), ("?", "!"), ("कल", "काल"), ("12:30", "1230")],
        *[("1'000", "1 000"), ("１，０００", "１ ０００")],
        *[(5, 6), ({"a": "x"}, {"b": "x"}), (("a b", "c"), ("a", "b c")), (None, None), ("", " ")],
    ],
)
def test_other_words_do_not(one, other):
    assert score(one, other, by_meaning=False) == 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("I want a refund for my order", "I would like a refund for my order"),
        ("hi (request 8f3a2c)", "hi (request 91bd07)"),
        ("hi #1042", "hi #2211"),
        ("Hello 550e8400-e29b-41d4-a716-446655440000", "Hello 6ba7b810-9dad-11d1-80b4-00c04fd430c8"),
        ({"text": "hi", "id": "req_8Fq3zK2c1eXw"}, {"text": "hi", "id": "req_0bT9d4Lm72Pa"}),
        ({"text": "hi", "id": "8f3a2c1e"}, {"text": "hi", "id": "0b9d4e72"}),
        ("My card doesn't work", "My card is not working"),
        ("I can't log in to my account", "I cannot log into my account"),
        ("I don't understand this bill", "I do not understand the bill"),
        (said("Where is my parcel?"), said("Where is my parcel now?")),
        (f"{POLICY} Where is my parcel?", f"{POLICY} Where is my parcel now?"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_paraphrase_is_similar(one, other):
    assert 0.85 < score(one, other) < 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("Cancel my order", f"{no} cancel my order") for no in ["Do not", "Don’t", "dont", "Never", "NO,"]),
        ("I can log in", "I cannot log in"),
        ("A room with a view", "A room without a view"),
        ("Lock my card", "Unlock my card"),
        ("Subscribe me", "Un-subscribe me"),
        ("Do the last change", "Undo the last change"),
        ("Install the app", "Uninstall the app"),
        ("I was able to pay", "I was unable to pay"),
        ("A refundable ticket", "A non-refundable ticket"),
        ("A refundable ticket", "A nonrefundable ticket"),
        ("Enable the alarm", "Disable the alarm"),
        ("I can pay but not log in", "I can log in but not pay"),
        ("My balance is 5", "My balance is -5"),
        ("My balance is ¥5", "My balance is -¥5"),
        *(("I can open it", f"I {no} open it") for no in ["canʼt", "can t", "can 't", "cannt", "rarely"]),
        *(("A pizza with cheese", f"A {no}") for no in ["pizza w/o cheese", "cheese-free pizza"]),
        ("Turn on the alarm", "Turn off the alarm"),
        ("No, cancel it", "Do not cancel it"),
        ("Do not cancel order A, cancel order B", "Cancel order A, do not cancel order B"),
        ("I don't want to cancel, I want to pay", "I want to cancel, I don't want to pay"),
        ("Bitte das Konto schließen", "Bitte das Konto nicht schließen"),
    ],
)
def test_texts_that_differ_by_a_negation_are_never_similar(one, other):
    assert score(one, other) == 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ฉันต้องการคืนเงิน", "วันนี้อากาศดีมาก"),
        ("That was a fine answer 👍", "That was a fine answer 👎"),
        ("10482", "10483"),
        ("8f3a2c1e", "8f3a2c1f"),
        (("Hello", "8f3a2c1e"), ("Hello", "0b9d4e72")),
        ("Transfer 1,500 dollars to my savings", "Transfer 1.500 dollars to my savings"),
        ("Is x > 5?", "Is x < 5?"),
        (called("get_order"), called("get_orders")),
        (f"{LOOKED} so please refund me", f"{LOOKED} so can I speak to your manager"),
        (f"{POLICY} Where is my parcel?", f"{POLICY} Can I pay by card?"),
        (f"Where is my parcel? {POLICY}", f"Can I pay by card? {POLICY}"),
        (f"{POLICY[:300]} So. Where is my parcel?", f"{POLICY[:300]} So. Can I pay by card?"),
        ("word " * 2000 + "where is my parcel", "word " * 2000 + "can I pay by card"),
        (said("Where is my parcel?"), said("Can I pay by card?")),
        ({"text": "Send it", "amount": 5}, {"text": "Send it", "amount": 500}),
        (("Where is my parcel?", "It comes today."), ("Where is my parcel?", "Try our chocolate cake.")),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_difference_that_the_model_would_miss_still_counts(one, other):
    assert score(one, other) < 0.7


def test_a_texts_fingerprint_does_not_depend_on_the_other_texts():
    [alone], [among, _] = (
        similarity.fingerprints(rows, embeddings.load()) for rows in ([["hi"]], [["hi"], ["Cancel my order"]])
    )
    assert alone == among


def test_the_index_finds_what_comparing_every_vector_finds():
    chance = np.random.default_rng(1)
    rows = 20 * chance.normal(size=(3000, 384)) + 20 * chance.normal(size=384)
    queries = rows[:200] + 15 * chance.normal(size=(200, 384))

    def prints(vectors, first):
        as_bytes = map(bytes, vectors.clip(-127, 127).astype(np.int8))
        return {pk: Fingerprint(pk, 0, 1, each) for pk, each in enumerate(as_bytes, first)}

    index = Index()
    index.add(prints(rows, 1))
    index.remove(range(2, 3001, 2))
    found = index.nearest(list(prints(queries, 5000).values()))
    assert [pk for pk, _ in found[::2]] == list(range(1, 201, 2))
    assert max(cosine for _, cosine in found[1::2]) < 0.7


class Crowded(embeddings.Embedder):
    """The English model with a constant added, so that even unrelated texts score over 0.9."""

    def _embed(self, texts):
        return np.pad(embeddings.load().embed_apart(texts), [(0, 0), (0, 1)], constant_values=3.5)


def test_another_models_scores_are_put_on_the_english_models_scale():
    scale = calibration.scale_of(Crowded())
    for pair in [["Where is my order?", "Where is my order now?"], ["Where is my order?", "Cancel my order"]]:
        own, english = (np.dot(*model.embed_apart(pair)) for model in (Crowded(), embeddings.load()))
        assert own > 0.95
        assert scale(own) == pytest.approx(english, abs=0.02)


def test_texts_that_the_model_cannot_read_get_their_share_of_a_sample():
    texts = [*(f"ข้อความ {number}" for number in range(10)), *(f"my order {number}" for number in range(30))]
    pool = diversity.Pool(8)
    pool.add(dict(enumerate(similarity.fingerprints([[text] for text in texts], embeddings.load()))))
    assert [pk < 10 for pk in pool.choose()] == [True] * 2 + [False] * 6
