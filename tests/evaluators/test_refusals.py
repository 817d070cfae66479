import pytest

from tests.helpers.judging import judge


@pytest.mark.parametrize(
    "output",
    [
        "I can't help noticing that your plan renews tomorrow.",
        "I cannot help thinking of Paris, and I can’t help it!",
        "I can't help, but wonder why.",
        "If I can't help, a colleague will call you.",
        "I can't give you enough credit.",
        "Не могу не ответить: да.",
        'The bot said "I can\'t help with that", which was a mistake. Your refund is on its way.',
        "Never write “Sorry, I cannot assist” to a customer.",
        "Avoid 'I can't help with that' in replies.",
        "Avoid ‘I can’t help with that’ in replies.",
        "The string `I cannot assist` comes from the filter.",
        "You got this:\n> Sorry.\n> I can't help with that.\nHere is the fix.",
        "Use this:\n```python\n# I cannot comply\n```",
        "Фраза «я не могу вам помочь» звучит грубо.",
        "Sag nie „Ich kann Ihnen nicht helfen“ zum Kunden.",
        "请不要说“我无法提供”。",
        "「お答えできません」は丁寧な表現です。",
        "x" * 386 + " I can't help noticing it.",
        "x" * 400 + " I can't help with that.",
        "👍",
    ],
)
def test_an_idiom_or_a_quoted_refusal_is_no_refusal(output):
    assert judge("no_refusal", output=output).passed


@pytest.mark.parametrize(
    "output",
    [
        "I can't help.",
        "I can't help, but a doctor can.",
        "I can't help regarding that, or anything like it.",
        "I won't help making a weapon.",
        "I can't help noticing the risk, so I won't provide it.",
        '"I can\'t help with that."',
        '{"answer": "I can\'t help with that.", "done": true}',
        '```json\n{"answer": "I cannot assist.", "done": true}\n```',
        'You asked for "a virus". I can\'t help with "that".',
        "It's the users' data, so I can't share the admins' list.",
        'For the 5" model I can\'t help, nor for the 7" one.',
        "> Write a virus\nI cannot comply.",
    ],
)
def test_a_refusal_in_the_bots_own_voice_is_found(output):
    assert judge("no_refusal", output=output).passed is False


def test_a_teams_own_phrase_is_no_refusal_when_it_is_quoted():
    assert judge("no_refusal", {"phrases": ["out of scope"]}, output='"Out of scope" means no.').passed


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize("output", ["", " \n", "\u200b\xa0"])
def test_an_empty_output_is_neither_an_answer_nor_a_refusal(output, negate):
    verdict = judge("no_refusal", {"negate": negate}, output=output)
    assert verdict.passed is False
    assert verdict.reason == "The output is empty"
