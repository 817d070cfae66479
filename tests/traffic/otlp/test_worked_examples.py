"""The examples in the modules' docstrings give the results that they state."""

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.packing import Packer
from autopop.traffic.otlp.spans import ParsedSpan
from tests.helpers.spans import call, post, skewed, trace, transcript


def turns(*numbers):
    return [text for number in numbers for text in (f"u:q{number}", f"a:a{number}")]


def test_choosing_the_users_prompt(source):
    spans = trace(
        (None, "other", [], []),
        (0, "model", ["u:Classify: refund please"], ["a:billing"]),
        (0, "model", ["u:refund please"], ["a:Your refund is on its way."]),
        (0, "model", ["u:Is this safe? Your refund is on its way."], ["a:safe"]),
    )
    post(source, spans)
    assert transcript(source) == ["u:refund please", "a:Your refund is on its way."]


def test_ordering(source):
    for number, start in [(0, 0), (2, 20), (3, 30), (1, 55)]:
        spans = call([*turns(*range(number)), f"u:q{number}"], f"a:a{number}")
        post(source, skewed(spans, 1_800_000_000 + start - spans[0][1].start // 10**9))
    assert transcript(source) == turns(0, 1, 2, 3)


def test_stitching(source):
    post(source, call(["u:q1"], "a:a1"))
    post(source, call([*turns(1, 2), "u:q3"], "a:a3"))
    post(source, call([*turns(1, 2), "u:q3"], "a:b3"))
    assert transcript(source) == [*turns(1, 2), "u:q3", "a:b3"]


def test_packing():
    def new_blocks(letters):
        known = set(packer._blocks)
        messages = [ParsedMessage("user", x, digest=4 * ord(x) + (x not in "ceg")) for x in letters]
        packer.pack(1, ParsedSpan("1", 0, 0, inputs=messages))
        blocks = [block for digest, block in packer._blocks.items() if digest not in known]
        return ["".join(message.content for message in block) for block in blocks]

    packer = Packer()
    assert new_blocks("abcdef") == ["abc", "de"]
    assert new_blocks("abcdefgh") == ["fg"]
    assert new_blocks("bcdefgh") == ["bc"]
