import re
from html.parser import HTMLParser


class SentForm(HTMLParser):
    """What a browser would send from a page's forms that have method="post"."""

    def __init__(self, html):
        super().__init__()
        self.data, self.is_posted, self.select, self.textarea = {}, False, None, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.is_posted = given.get("method") == "post"
        elif not self.is_posted or (tag == "input" and "name" not in given):
            return
        elif tag == "input" and (given.get("type") not in ("checkbox", "radio") or "checked" in given):
            self.data[given["name"]] = re.sub("[\r\n]", "", given.get("value", "on" * ("checked" in given)))
        elif tag == "textarea":
            self.textarea = given["name"]
        elif tag == "select":
            self.select = given["name"]
        elif tag == "option" and self.select and ("selected" in given or self.select not in self.data):
            self.data[self.select] = given["value"]

    def handle_data(self, data):
        if self.textarea:
            self.data[self.textarea] = re.sub("\r\n?|\n", "\r\n", data.removeprefix("\n"))

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self.select = self.textarea = None
