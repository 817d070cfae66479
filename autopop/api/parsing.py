"""Reading a request's body."""

import gzip
import zlib
from io import BytesIO
from typing import Any

import ninja.parser
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from autopop import limits
from autopop.errors import OverLimit
from autopop.text import jsontext


class Parser(ninja.parser.Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        try:
            return jsontext.parse(read_body(request))
        except jsontext.JsonError as error:
            raise ValidationError({"body": str(error)}) from None


def read_body(request: HttpRequest) -> bytes:
    """The body, decompressed. Django refuses one whose stated length is past the limit, unread."""
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return request.body
    if encoding not in ("gzip", "x-gzip"):
        raise ValidationError({"Content-Encoding": "Use gzip, or send the body uncompressed."})
    try:
        body = gzip.GzipFile(fileobj=BytesIO(request.body)).read(limits.MAX_REQUEST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        problem = "This is not whole, valid gzip. Compress it, or leave out the Content-Encoding header."
        raise ValidationError({"body": problem}) from None
    if len(body) > limits.MAX_REQUEST_BYTES:
        raise too_large()
    return body


def too_large() -> OverLimit:
    problem = f"The request is over {limits.MAX_REQUEST_BYTES:,} bytes. Send it in smaller batches."
    return OverLimit(problem, limit="MAX_REQUEST_BYTES")
