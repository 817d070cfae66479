"""Inviting people and signing them up."""

import re

PAGE = "/t/acme/settings/members/"
NEW = {"username": "ada", "password1": "made-up password", "password2": "made-up password"}


def invite(client, **fields):
    page = client.post(PAGE, {"role": "viewer"} | fields, headers={"Host": "localhost"})
    return re.search(r"<pre>http://127.0.0.1:8000(/invitation/.+)</pre>", page.text)[1]


PASSWORD = "made-up test password"
FIRST = {"username": "ada", "password1": PASSWORD, "password2": PASSWORD, "name": "first"}
