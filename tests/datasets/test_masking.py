import pytest

from autopop.datasets.manage import save_dataset
from autopop.datasets.rows import edit_row
from autopop.models import RowVersion
from autopop.rules import backfills
from autopop.rules.preview import preview
from autopop.text import personal_data
from tests.helpers.chats import cells, chat

FOUND = {
    "email": ["ann.o'neil+x@mail.example.co.uk", "иван@пример.рф"],
    "phone": ["+1 (202) 555-0143", "202-555-0143", "(202) 555 0143", "020 7946 0958", "+442079460958"],
    "card": ["4111 1111 1111 1111", "4111-1111-1111-1111", "378282246310005", "3782 822463 10005"],
    "api_key": ["sk-proj-" + "aB3" * 10, "ghp_" + "x1" * 18, "AKIA" + "A1" * 8, "ap_" + "Zz-_" * 10],
}
HARMLESS = [
    *("2026-03-01 12:00:00", "01.03.2026 12", "order 1234567890", "4111 1111 1111 1112", "$1,299.00"),
    *("192.168.10.100", "version 2.4.0", "@someone", "sk-learn-is-a-library-name", "1767225600000"),
]


@pytest.mark.parametrize("kind", FOUND)
def test_each_kind_is_masked_alone(kind):
    others = set(personal_data.KINDS) - {kind}
    for text in FOUND[kind]:
        assert personal_data.mask(f"Use {text}.", [kind]) == f"Use [{kind}]."
        assert personal_data.mask(f"連絡先は{text}です", [kind]) == f"連絡先は[{kind}]です"
        assert personal_data.mask(text, others) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (r'{"t": "call\n415-555-2671 jos\u00e9@example.com"}', r'{"t":"call\n[phone] [email]"}'),
        (r"It said: call\n415-555-2671", r"It said: call\n[phone]"),
        ("exp 2027 4111 1111 1111 1111", "exp 2027 [card]"),
        ("+44 20 7946 0958 2024", "[phone] 2024"),
        ("Tel.415–555–2671", "Tel.[phone]"),
    ],
)
def test_escapes_and_neighbours_hide_nothing(text, masked):
    assert personal_data.mask(text, personal_data.KINDS) == masked


def test_ordinary_numbers_and_words_stay():
    assert personal_data.mask(HARMLESS, personal_data.KINDS) == HARMLESS


def test_keys_and_numbers_inside_a_cell_are_masked_too():
    cell = {"a@example.com": [4111111111111111], "b@example.com": 7}
    assert personal_data.mask(cell, personal_data.KINDS) == {"[email]": ["[card]"], "[email] 2": 7}


def test_masking_covers_every_way_in(dataset, source, make_rule, send, add_outputs, drain):
    dataset.masks = ["email"]
    save_dataset(dataset)
    send("picked", chat("a@example.com", "picked a@example.com"))
    backfills.pick(dataset=dataset, source=source)
    drain()
    rule = make_rule(dataset=dataset)
    send("ruled", chat("a@example.com", "ruled a@example.com"))
    drain()
    add_outputs(dataset, "posted a@example.com", "to edit")
    edit_row(dataset.current_rows().last(), changes={"output": "edited a@example.com"})
    assert cells(dataset) == [f"{way} [email]" for way in ("picked", "ruled", "posted", "edited")]
    previewed = preview(rule)
    shown = [[each.cells for each in previewed.samples], previewed.documents]
    assert "@" not in str([*RowVersion.objects.values_list("cells"), shown])
