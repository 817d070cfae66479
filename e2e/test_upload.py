from playwright.sync_api import expect


def test_a_chosen_file_outlives_a_lost_connection_and_is_imported(signed_in, team, browser_errors):
    page = signed_in
    team.api.post("/datasets", json={"name": "cases"}).raise_for_status()
    page.goto(f"/t/{team.name}/datasets/cases/imports/")
    file = {"name": "質問.csv", "mimeType": "text/csv", "buffer": "input,output\nどこ,ここ\n".encode()}
    page.get_by_label("File").set_input_files(file)

    page.context.set_offline(True)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    assert any("DISCONNECTED" in error for error in browser_errors)
    browser_errors[:] = [
        each for each in browser_errors if "DISCONNECTED" not in each and "htmx:" not in each
    ]
    page.context.set_offline(False)

    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("heading", name="質問.csv")).to_be_visible()
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text("1 row imported")).to_be_visible()
    (row,) = team.api.get("/datasets/cases/rows").json()["items"]
    assert row["cells"] == {"input": "どこ", "output": "ここ"}
