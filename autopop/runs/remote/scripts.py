"""Providers that are functions in this process, as the demo's are. A call to one opens no connection."""

from collections.abc import Callable, Mapping
from typing import Any

from autopop.evaluators.remote import HttpReply, Post
from autopop.text import jsontext

Script = Callable[[dict[str, Any]], dict[str, Any]]

BY_ADDRESS: dict[str, Post] = {}


class CannotAnswer(Exception):
    pass


def script(address: str) -> Callable[[Script], Script]:
    """Answer for every provider at this address. It ends in `.invalid`, so that no real one has it."""

    def register(answer: Script) -> Script:
        async def post(url: str, headers: Mapping[str, str], body: bytes) -> HttpReply:
            try:
                return HttpReply(200, {}, jsontext.encode(answer(jsontext.parse(body))))
            except CannotAnswer as error:
                return HttpReply(400, {}, jsontext.encode({"error": f"{error} Add a provider of your own."}))

        BY_ADDRESS[address] = post
        return answer

    return register
