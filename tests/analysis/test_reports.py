from dataclasses import dataclass

import pytest

from autopop.analysis import reports
from autopop.maintenance.erasure import erase_user
from autopop.models import Report, Row


@dataclass
class Size:
    rows: int


def size_of(*, dataset_id, per=1) -> Size:
    return Size(Row.objects.filter(dataset=dataset_id).count() // per)


@pytest.fixture
def read(dataset):
    def read(*, results=10**6, **arguments):
        arguments["dataset_id"] = dataset.pk
        return reports.Query(size_of, dataset, dataset.rows.count(), results, arguments).read()

    return read


def test_a_small_report_is_made_at_once_and_not_kept(read):
    assert read(results=10) == reports.ReportState(Size(0))
    assert not Report.objects.exists()


def test_a_large_report_shows_its_last_figures_until_a_worker_has_newer_ones(
    read, dataset, add_outputs, drain
):
    add_outputs(dataset, "a")
    assert read() == reports.ReportState(None, is_current=False)
    drain()
    assert read().figures == Size(1)
    assert read().is_current is True
    add_outputs(dataset, "b")
    assert read().figures == Size(1)
    assert read().is_current is False
    drain(after=60)
    assert read().figures == Size(2)
    assert read().is_current is True


def test_a_report_that_fails_says_so(read, drain):
    read(per=0)
    drain()
    assert "could not be worked out" in read(per=0).error


def test_reports_go_after_a_day_and_at_an_erasure(read, drain, team):
    read()
    drain(after=1)
    drain(after=24 * 3600 + 60)
    reports.prune()
    assert not Report.objects.exists()
    read()
    erase_user(team, "someone")
    assert not Report.objects.exists()
