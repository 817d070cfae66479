"""Reading pages and filling their forms, without a browser."""

from html import unescape
from html.parser import HTMLParser

from django.http import QueryDict

from autopop.models import Flag


def text(response):
    return unescape(response.text)


def switch_off(flag):
    Flag.objects.filter(name=flag).update(everyone=False)


CONFIG = "/t/acme/datasets/cases/configs/checks"


class Controls(HTMLParser):
    """What a browser would send from a page's inputs and selects."""

    def __init__(self, html):
        super().__init__()
        self.data, self.select = QueryDict(mutable=True), None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            value = given.get("value", "on" if "checked" in given else "")
            self.data.appendlist(given["name"], value.replace("\n", "").replace("\r", ""))
        elif tag == "select":
            self.select = given["name"]
        elif tag == "option" and "selected" in given:
            self.data[self.select] = given["value"]
