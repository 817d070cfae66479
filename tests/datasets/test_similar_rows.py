"""These use the real English model, which the first run downloads."""

import pytest
from django.db import transaction

from autopop import limits
from autopop.datasets import rows, similar_rows
from autopop.datasets.similar_rows import Search
from autopop.errors import OverLimit
from autopop.maintenance import deletion, erasure, masking
from autopop.models import RowOrigin, RowVector
from autopop.text import embeddings

REFUND, PASSWORD = "I want a refund for my order", "How do I reset my password?"


def add(dataset, *texts):
    cells = [({"input": text}, None) for text in texts]
    return rows.add_rows(dataset=dataset, rows=cells, origin=RowOrigin.API).added


def search_for(dataset, *texts, threshold=0.9):
    candidates = {text: {"input": text} for text in texts}
    search = Search(dataset, columns=["input"], threshold=threshold, candidates=candidates)
    assert search.prepare()
    assert search.look_up()
    return search


def similar_row(dataset, text, **options):
    nearest = search_for(dataset, text, **options).nearest(text)
    return nearest.row_id if nearest and nearest.is_similar else None


def test_a_candidate_resembles_the_row_that_means_the_same(dataset):
    refund, _ = add(dataset, REFUND, PASSWORD)
    assert similar_row(dataset, "I would like a refund for my order") == refund


def test_the_nearest_row_is_given_below_the_threshold_too(dataset):
    refund, _ = add(dataset, REFUND, PASSWORD)
    nearest = search_for(dataset, "Where is my order?").nearest("Where is my order?")
    assert (nearest.row_id, nearest.is_similar) == (refund, False)
    assert 0.3 < nearest.score < 0.9


def test_only_an_admitted_candidate_is_resembled(dataset):
    search = search_for(dataset, "hi", "Hi!")
    assert search.nearest("Hi!") is None
    search.admit("hi")
    assert search.nearest("Hi!") == similar_rows.Nearest(1, True, candidate="hi")


def test_the_same_words_need_no_model(dataset, monkeypatch):
    monkeypatch.setenv("AUTOPOP_EMBEDDING_MODEL", "/no/such/folder")
    [refund] = add(dataset, REFUND)
    assert similar_row(dataset, f" {REFUND.upper()}!", threshold=1) == refund
    with pytest.raises(embeddings.EmbeddingError):
        similar_row(dataset, REFUND)


def test_the_search_follows_edits_and_deletions(dataset):
    [row] = add(dataset, REFUND)
    assert similar_row(dataset, REFUND) == row
    rows.edit_row(dataset.rows.get(), changes={"input": PASSWORD})
    assert (similar_row(dataset, REFUND), similar_row(dataset, PASSWORD)) == (None, row)
    rows.delete_rows(dataset=dataset, rows=dataset.rows.all())
    assert not RowVector.objects.exists()
    assert similar_row(dataset, PASSWORD) is None


def test_a_row_that_comes_after_the_embedding_is_found_under_the_lock(dataset):
    search = Search(dataset, columns=["input"], threshold=0.9, candidates={1: {"input": REFUND}})
    search.prepare()
    [row] = add(dataset, REFUND)
    assert search.look_up()
    assert search.nearest(1).row_id == row


def test_a_row_that_was_rolled_back_is_forgotten(dataset):
    with transaction.atomic():
        add(dataset, REFUND)
        assert similar_row(dataset, REFUND)
        transaction.set_rollback(True)
    add(dataset, PASSWORD)
    assert similar_row(dataset, REFUND) is None


def test_a_row_whose_deletion_was_rolled_back_is_found_again(dataset):
    refund, password = add(dataset, REFUND, PASSWORD)
    with transaction.atomic():
        rows.delete_rows(dataset=dataset, rows=dataset.rows.filter(pk=refund))
        assert similar_row(dataset, REFUND) is None
        transaction.set_rollback(True)
    rows.delete_rows(dataset=dataset, rows=dataset.rows.filter(pk=password))
    assert similar_row(dataset, REFUND) == refund


def test_a_row_keeps_the_vectors_of_only_the_last_few_choices_of_columns(dataset):
    add(dataset, REFUND)
    for number in range(similar_rows.KEPT_METHODS + 2):
        Search(dataset, columns=["input", f"more{number}"], threshold=1, candidates={}).prepare()
    assert RowVector.objects.count() == similar_rows.KEPT_METHODS


def test_a_dataset_whose_vectors_do_not_fit_in_memory_is_refused(dataset, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VECTOR_BYTES", 100)
    add(dataset, REFUND)
    with pytest.raises(OverLimit, match="too much text"):
        similar_row(dataset, REFUND)


@pytest.mark.parametrize("action", ["erase", "mask"])
def test_vectors_go_with_the_text_that_they_were_made_of(dataset, drain, action):
    add(dataset, "Write to ann@example.com")
    assert similar_row(dataset, "Write to ann@example.com")
    if action == "erase":
        erasure.erase_rows(dataset=dataset, rows=dataset.rows.all())
    else:
        dataset.masks = ["email"]
        dataset.save(update_fields=["masks"])
        masking.start(dataset)
        drain()
    assert not RowVector.objects.exists()


def test_a_worker_drops_an_index_that_nothing_searches(dataset, monkeypatch):
    similar_rows._caches.clear()
    add(dataset, REFUND)
    search = search_for(dataset, REFUND)
    [cache] = similar_rows._caches.values()
    monkeypatch.setattr(similar_rows, "IDLE_SECONDS", 0)
    search.look_up()
    cache.expiry.join()
    assert similar_rows._caches == {}


def test_rows_are_embedded_in_slices_and_only_once(dataset, monkeypatch):
    monkeypatch.setattr(similar_rows, "SLICE_SECONDS", 0)
    monkeypatch.setattr(similar_rows, "EMBED_ROWS", 2)
    added = add(dataset, *(f"question {word}" for word in ["one", "two", "three", "four"]), REFUND)
    slices = [Search(dataset, columns=["input"], threshold=0.9, candidates={}).prepare() for _ in range(3)]
    assert slices == [False, False, True]
    similar_rows._caches.clear()
    assert similar_row(dataset, REFUND) == added[-1]
    assert RowVector.objects.count() == 5


def test_no_vector_is_stored_of_a_row_that_was_deleted_while_it_was_embedded(dataset):
    add(dataset, REFUND)
    reader = similar_rows.Fingerprints(dataset, ["input"], by_meaning=True)
    assert reader.read(dataset.rows.values_list("version", "pk", "version__size"), until=0)
    rows.delete_rows(dataset=dataset, rows=dataset.rows.all())
    reader.store_made()
    assert not RowVector.objects.exists()


def test_candidates_are_compared_as_the_dataset_would_mask_them(dataset):
    dataset.masks = ["email"]
    dataset.save()
    [row] = add(dataset, "Write to ann@example.com")
    assert similar_row(dataset, "Write to bob@example.org", threshold=1) == row


def test_vectors_go_with_their_dataset(dataset, drain):
    add(dataset, REFUND)
    similar_row(dataset, REFUND)
    assert RowVector.objects.count() == 1
    deletion.delete_dataset(dataset)
    drain()
    assert not RowVector.objects.exists()
