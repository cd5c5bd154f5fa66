"""Who may use the proxy."""

from ipaddress import ip_address

from tracer.proxy.http import Handler, Request, Sink, refuse


def is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):
        return True
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _objection(request: Request) -> str | None:
    host = request.fields.get("host", "").lower()
    if not request.target.startswith("/"):
        return "this is not a forward proxy: use it as the base URL"
    # A foreign name that resolves to loopback is how a web page gets around the browser's origin check.
    if not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
        return "the Host header must name this machine's loopback address"
    if request.fields.get("origin", f"http://{host}") != f"http://{host}" or request.fields.get(
        "sec-fetch-site", "none"
    ) not in ("none", "same-origin"):
        return "requests from web pages are refused"
    return None


def local_only(inner: Handler) -> Handler:
    async def handle(request: Request, sink: Sink) -> None:
        if objection := _objection(request):
            refuse(sink, 403, "permission_error", objection)
        else:
            await inner(request, sink)

    return handle
