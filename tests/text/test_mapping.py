import pytest

from autopop.text import mapping

DOCUMENT = {"Best Answer": "a", "6b": {"solution": "b"}, "x.y": "c", "calls": [{"name": "f"}], "zero": 0}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("Best Answer", "a"),
        ("6b.solution", "b"),
        ("x.y", "c"),
        ("calls.0.name", "f"),
        ("calls[].name", ["f"]),
        ("length(calls)", 1),
        ("zero", 0),
        ("calls.1.name", None),
        ("Worst Answer", None),
        ("length(absent)", None),
        ("ceil(to_number('inf'))", None),
        ("[&zero]", None),
        (r'`"a\u0000"`', "a\ufffd"),
    ],
)
def test_a_path_is_an_exact_name_dotted_keys_or_jmespath(path, value):
    assert mapping.resolve(path, DOCUMENT) == value


def test_a_path_that_would_build_a_huge_value_is_refused():
    with pytest.raises(mapping.PathError, match="too many"):
        mapping.check("|".join(["[@,@]"] * 40))
