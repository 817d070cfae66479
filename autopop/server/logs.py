import logging


class ExplainRefusedHost(logging.Filter):
    """Replaces Django's traceback, which names a setting that autopop's users cannot edit."""

    def filter(self, record: logging.LogRecord) -> bool:
        request = getattr(record, "request", None)
        record.msg = "Refused a request for the host %r. To allow it, set AUTOPOP_BASE_URL to that address."
        record.args = (request.headers.get("Host") if request else None,)
        record.exc_info = None
        return True
