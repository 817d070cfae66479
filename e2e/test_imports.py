"""Importing a table, importing it again, and removing one of its columns."""

from playwright.sync_api import expect

from e2e.harness import post


def upload(page, team, content):
    page.goto(f"/t/{team.name}/datasets/cases/imports/")
    page.get_by_label("File").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    page.get_by_role("button", name="Upload and preview").click()


def cells(team):
    return [row["cells"] for row in team.api.get("/datasets/cases/rows").json()["items"]]


def test_a_chosen_separator_counts_without_reading_again(signed_in, team):
    post(team, "/datasets", name="cases")
    upload(signed_in, team, b"a|b,c,d\n1|2,3,4\n")
    signed_in.get_by_label("Separator").select_option(label="Bar")
    signed_in.get_by_role("button", name="Import", exact=True).click()
    expect(signed_in.get_by_text("1 row imported")).to_be_visible()
    assert cells(team) == [{"a": "1", "b,c,d": "2,3,4"}]


def test_rows_are_restored_and_updated_and_lose_a_column(signed_in, team):
    page = signed_in
    post(team, "/datasets", name="cases")
    rows = [{"cells": {"id": key, "output": "Sorry", "note": "x"}, "key": key} for key in "12"]
    post(team, "/datasets/cases/rows/delete", ids=post(team, "/datasets/cases/rows", rows=rows)["ids"][:1])
    upload(page, team, b"id;output\n1;Sorry\n2;Mended\n")
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("button", name="Restore 1 row").click()
    page.get_by_role("button", name="Update 1 row").click()
    expect(page.get_by_text("1 restored · 1 updated")).to_be_visible()

    page.get_by_role("link", name="See the rows").click()
    page.get_by_text("Columns: 3 of 3").click()
    page.get_by_role("link", name="Remove a column…").click()
    page.get_by_role("link", name="Remove note").click()
    page.get_by_role("button", name="Remove the column").click()
    expect(page.get_by_text("Removed the column “note” from 2 rows.")).to_be_visible()
    assert cells(team) == [{"id": "1", "output": "Sorry"}, {"id": "2", "output": "Mended"}]
