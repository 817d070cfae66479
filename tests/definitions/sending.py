def exported(api):
    return api.send("GET", "/definitions?format=yaml").content.decode()


def put(api, document, query="", *, status=200):
    """Text is sent as YAML, and anything else as JSON."""
    if isinstance(document, str):
        return api(
            "PUT", f"/definitions?{query}", document.encode(), status=status, content_type="application/yaml"
        )
    return api("PUT", f"/definitions?{query}", document, status=status)
