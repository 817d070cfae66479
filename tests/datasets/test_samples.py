"""These use the real English model, which the first run downloads."""

import pytest

from autopop.datasets import rows, sample_worker
from autopop.db import leases
from autopop.maintenance import deletion
from autopop.models import RowOrigin, SampleJob

RARE = ["How do I reset my password?", "What is the weather in Oslo?", "Give me a recipe for soup"]
REFUNDS = [f"I want a refund for order {number}" for number in range(60)]
SAMPLE = "/datasets/cases/rows/sample"


@pytest.fixture
def small(dataset, make_dataset):
    cells = [({"input": text, "output": "Sure."}, None) for text in [*REFUNDS, *RARE]]
    rows.add_rows(dataset=dataset, rows=cells, origin=RowOrigin.API)
    return make_dataset("small")


def inputs(dataset):
    return [row.version.cells["input"] for row in dataset.current_rows()]


def test_a_sample_has_the_rare_rows_and_one_of_the_common_ones(api, small, drain, monkeypatch):
    monkeypatch.setattr(sample_worker, "SLICE_SECONDS", 0)
    monkeypatch.setattr(sample_worker, "BATCH_ROWS", 3)
    assert api("POST", SAMPLE, {"to": "small", "rows": 4}, status=202)["finished_at"] is None
    drain()
    assert inputs(small)[1:] == RARE
    sampling = api("GET", "/datasets/small")["sampling"]
    assert [sampling[name] for name in ("read", "total", "added", "error")] == [63, 63, 4, ""]


def test_a_sample_is_of_the_rows_that_match_and_keeps_no_search(api, small, drain):
    api("POST", f"{SAMPLE}?q=refund", {"to": "small", "rows": 5}, status=202)
    drain()
    assert [text in REFUNDS for text in inputs(small)] == [True] * 5
    assert SampleJob.objects.get().search == ""


def test_taking_the_same_sample_again_adds_nothing(api, small, drain):
    for _ in range(2):
        api("POST", SAMPLE, {"to": "small", "rows": 4}, status=202)
        drain()
    sampling = api("GET", "/datasets/small")["sampling"]
    assert (sampling["added"], sampling["left_out"]) == (0, 4)


def test_repeats_fill_a_sample_when_too_few_rows_differ(api, small, drain):
    api("POST", SAMPLE, {"to": "small", "rows": 3, "columns": ["output"]}, status=202)
    drain()
    assert len(inputs(small)) == 3


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"rows": 0}, "1 to 10,000"),
        ({"rows": 10**30}, "1 to 10,000"),
        ({"columns": []}, "at least one"),
        ({"columns": ["nope"]}, "no column"),
        ({"to": "cases"}, "Choose another"),
        ({"to": "nope"}, "no dataset"),
    ],
)
def test_a_bad_request_is_refused(api, small, body, problem):
    assert problem in str(api.refusal(422, "POST", SAMPLE, {"to": "small", "rows": 4} | body))


def test_only_one_sample_at_a_time_goes_into_a_dataset(api, small):
    api("POST", SAMPLE, {"to": "small", "rows": 4}, status=202)
    assert "still being taken" in str(api.refusal(422, "POST", SAMPLE, {"to": "small", "rows": 4}))


@pytest.mark.parametrize("cause", ["AUTOPOP_EMBEDDING_MODEL", "has been deleted", "Workers stopped"])
def test_a_failed_sample_says_why(api, owner, dataset, small, drain, monkeypatch, cause):
    api("POST", SAMPLE, {"to": "small", "rows": 4}, status=202)
    if cause == "has been deleted":
        deletion.delete_dataset(dataset)
    elif cause == "Workers stopped":
        SampleJob.objects.update(**leases.FREE | {"crashes": SampleJob.MAX_CRASHES})
    else:
        monkeypatch.setenv(cause, "/no/such/folder")
    drain()
    assert cause in api("GET", "/datasets/small")["sampling"]["error"]
    assert cause in owner.get(small.get_absolute_url()).text


def test_the_form_makes_a_dataset_with_the_same_masks_and_shows_progress(owner, team, dataset, small, drain):
    dataset.masks = ["email"]
    dataset.save(update_fields=["masks"])
    typed = {"name": "varied", "rows": "4", "columns": ["input"]}
    page = owner.post("/t/acme/datasets/cases/rows/sample", typed, follow=True)
    assert "0 of 63 rows read" in page.text
    drain()
    varied = team.datasets.get(name="varied")
    assert (varied.masks, varied.row_count) == (["email"], 4)
    assert "added 4 rows" in owner.get(varied.get_absolute_url()).text


def test_a_cancelled_sample_copies_nothing(api, owner, small, drain):
    api("POST", SAMPLE, {"to": "small", "rows": 4}, status=202)
    owner.post("/t/acme/datasets/small/sample/cancel")
    drain()
    assert inputs(small) == []


def test_the_form_offers_no_sample_of_no_rows(owner, small):
    page = owner.get("/t/acme/datasets/cases/rows/sample?q=nowhere").text
    assert "no rows to choose among" in page
    assert "Take the sample" not in page
