import pytest

from autopop.datasets.exports.tables import _csv_value


@pytest.mark.parametrize(
    ("text", "written"),
    [("hi;=1+1;x", "hi;'=1+1;x"), ("a\n@SUM(1)", "a\n'@SUM(1)"), ("Do:\n- this", "Do:\n- this")],
)
def test_no_part_of_a_cell_can_run_where_semicolons_split_it(text, written):
    assert _csv_value(text) == written
