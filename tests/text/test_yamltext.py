import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from autopop.text import yamltext

PIECES = [
    *" \t\n\r-:#'\"|>!&*%{[,.0189eExon_~é\x85\u2028\ufeff\x7f😀",
    "---",
    "...",
    "<<",
    "=",
    "null",
    "yes",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e300, 1e300) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


@given(st.dictionaries(TEXTS, TEXTS | VALUES))
def test_what_is_written_reads_back_here_and_in_yaml_1_1(value):
    text = yamltext.encode(value) + "# The end.\n"
    assert yamltext.parse(text.encode()).value == value
    assert yaml.safe_load(text) == value


def test_a_prompt_is_written_as_a_block():
    assert yamltext.encode({"prompt": "Judge: \n\té"}) == "prompt: |-\n  Judge: \n  \té\n"


def test_only_the_values_of_json_are_read():
    found = yamltext.parse(b"{1: [no, 010, 12:30, 2027-01-04, .nan, 1e999, 1e3, ~, True]}").value
    assert found == {"1": ["no", "010", "12:30", "2027-01-04", ".nan", "1e999", 1000.0, None, True]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(encoding):
    assert yamltext.parse("a: |\r\n  é\r\n  b\r\n".encode(encoding)).value == {"a": "é\nb\n"}


def test_an_alias_repeats_its_value():
    assert yamltext.parse(b"a: &x [1]\nb: *x").value == {"a": [1], "b": [1]}


def test_merge_keys_read_as_in_yaml_1_1():
    text = b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {<<: *b}\ne: {'<<': *a}"
    assert yamltext.parse(text).value == yaml.safe_load(text)


def doubling(times):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(times))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"a: 1\nb: !!python/name:len", "Line 2: Tags are not read"),
        (b"a: 1\na: 2", "Line 2: The key “a” is there twice"),
        (b"a: 1\n---\nb: 2", "Line 2: A second document"),
        (b"a: &a [*a]", "Line 1: No anchor"),
        (b"a: &a 1\nb: {<<: *a}", "Line 2: After “<<”"),
        (b"a: 1\nb: \xff", "Line 2: This is not valid YAML in UTF-8"),
        (b"[" * 1000, "AUTOPOP_MAX_JSON_DEPTH"),
        (doubling(25).encode(), "AUTOPOP_MAX_YAML_BYTES"),
    ],
    ids=lambda value: value[-22:] if isinstance(value, str) else "",
)
def test_what_is_unsafe_or_unclear_is_refused(text, expected):
    with pytest.raises(yamltext.YamlError, match=expected):
        yamltext.parse(text)
