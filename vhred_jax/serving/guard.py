"""Who is answered: the checks of the Host, Origin and Authorization headers."""

import hmac
import re

from starlette.datastructures import Headers

from vhred_jax.serving.config import Serving, as_address
from vhred_jax.serving.protocol import ApiError

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


def check_site(headers: Headers, serving: Serving) -> None:
    """Keep other sites' pages out, which a user's browser would otherwise let reach this machine.

    Such a page either sends its own Origin, or has had its own name pointed at this machine, which then shows as the
    Host. An IP address cannot be pointed elsewhere, so a server that listens beyond loopback accepts any.
    """
    host = headers.get("host", "").lower()
    parsed = _HOST.fullmatch(host)
    name = (parsed["ipv6"] or parsed["name"]) if parsed else ""
    address = as_address(name)
    is_own_address = address is not None and (address.is_loopback or not serving.address.is_loopback)
    if not is_own_address and name not in ("localhost", *map(str.lower, serving.allow_host)):
        raise ApiError("This server does not go by that Host. --allow_host adds a name.", 403, code="host_not_allowed")
    if headers.get("origin") not in (None, f"http://{host}", f"https://{host}", *serving.allow_origin):
        raise ApiError("That Origin may not call this server. --allow_origin adds one.", 403, code="origin_not_allowed")


def check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if key and not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), key.encode())):
        raise ApiError("Send this server's key, as `Authorization: Bearer KEY`.", 401, code="invalid_api_key")
