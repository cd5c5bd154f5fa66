"""Who may use the proxy."""

from hmac import compare_digest
from ipaddress import ip_address

from tracer.proxy.http import Request

TOKEN_HEADER = "x-tracer-token"
TOKEN_PATH = "/_token/"
"""A base URL can carry the token after this, for a client that cannot be given a header."""


def is_loopback(host: str, *, or_any: bool = True) -> bool:
    """As a destination, 0.0.0.0 is this machine; as an address to listen on, it is the whole network."""
    if host in ("127.0.0.1", "localhost"):
        return True
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return False
    return address.is_loopback or (or_any and address.is_unspecified)


def _has_token(request: Request, token: str) -> bool:
    """Takes the token out of the path."""
    given = request.fields.get(TOKEN_HEADER, "")
    if request.target.startswith(TOKEN_PATH):
        given, _, rest = request.target.removeprefix(TOKEN_PATH).partition("/")
        # Among the fields, the recorder learns it as a secret to mask.
        request.target, request.fields[TOKEN_HEADER] = f"/{rest}", given
    return compare_digest(given.encode(), token.encode())


def objection(request: Request, token: str | None) -> str | None:
    """Why a request is refused, judged from its head alone."""
    host = request.fields.get("host", "").lower()
    if not request.target.startswith("/"):
        return "this is not a forward proxy: use it as the base URL"
    if token is not None and not _has_token(request, token):
        return f"this proxy needs its token, in an {TOKEN_HEADER} header or in the base URL as {TOKEN_PATH}TOKEN"
    # A foreign name that resolves to loopback is how a web page gets around the browser's origin check.
    if token is None and not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
        return "the Host header must name this machine's loopback address"
    same_origin = request.fields.get("origin", f"http://{host}") == f"http://{host}"
    if not same_origin or request.fields.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return "requests from web pages are refused"
    return None
