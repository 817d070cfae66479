import re

from django.test import Client

BOOSTED = {"HX-Request": "true", "HX-Boosted": "true"}
NEW = "/t/acme/sources/+new"


def test_a_signed_out_script_is_told_so_even_with_no_cookies(team):
    for client in (Client(), Client(enforce_csrf_checks=True)):
        assert client.post(NEW, {"name": "bot"}, headers=BOOSTED).status_code == 401


def test_a_script_can_read_where_a_saved_form_leads(owner):
    response = owner.post(NEW, {"name": "bot"}, headers=BOOSTED)
    assert response.status_code == 200
    assert response["HX-Redirect"] == "/t/acme/sources/bot/"


def test_a_boosted_form_with_errors_adds_no_step_to_the_history(owner):
    headers = BOOSTED | {"HX-Current-URL": f"http://testserver{NEW}"}
    assert owner.post(NEW, {"name": "?"}, headers=headers)["HX-Push-Url"] == "false"


def test_a_lost_token_is_replaced_so_that_the_next_try_works(owner):
    owner.handler.enforce_csrf_checks = True
    assert owner.post(NEW, {"name": "bot"}, headers=BOOSTED).status_code == 403
    token = owner.cookies["csrftoken"].value
    assert owner.post(NEW, {"name": "bot", "csrfmiddlewaretoken": token}).status_code == 302


def test_signing_in_after_pressing_a_button_leads_back_to_its_page(client, team):
    page = "/t/acme/datasets/cases/rules/rule/"
    for referer, back in [(f"http://testserver{page}", page), ("http://example.com/", f"{page}pause")]:
        assert client.post(f"{page}pause", headers={"Referer": referer}).url.endswith(back)


def test_every_form_that_can_be_filled_in_is_boosted(loop, owner):
    plain = set()
    for name, url in loop.urls.items():
        html = owner.get(url).getvalue().decode(errors="replace")
        for tag, inside in re.findall(r'(?s)(<form[^>]*method="post"[^>]*>)(.*?)</form>', html):
            if re.search(r'<textarea|<select|<input(?![^>]*type="hidden")', inside) and "hx-boost" not in tag:
                plain.add(name)
    assert plain <= {"review"}  # review.js sends that one.
