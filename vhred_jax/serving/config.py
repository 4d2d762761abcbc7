"""The server's settings and limits."""

import dataclasses
import ipaddress
import re
from functools import partial

from vhred_jax.errors import UserError
from vhred_jax.settings import Settings, setting

KEY_VARIABLE = "VHRED_API_KEY"  # not a flag, which every user of the machine could read
MAX_BODY_BYTES = 256 * 1024
MAX_BODY_SECONDS = 10
MAX_MESSAGES, MAX_CONTEXT_TOKENS = 120, 4096  # such a context fits the one shape of batch that `Replier` reads
MAX_SAMPLES = 16
MAX_WRITTEN = 64  # replies in one device's batch, and so the most samples times --candidates

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_serving = partial(setting, group="Server")


@dataclasses.dataclass(frozen=True)
class Serving(Settings):
    """Where the server listens, and whom it answers."""

    host: str = _serving(
        "127.0.0.1", f"The IP address to listen on. Any but loopback needs a key in the variable {KEY_VARIABLE}."
    )
    port: int = _serving(8000, "The port to listen on; 0 for any that is free.", at_least=0, at_most=65_535)
    allow_host: tuple[str, ...] = _serving((), "A name that clients may call the server by, besides localhost.")
    allow_origin: tuple[str, ...] = _serving((), "Another site whose pages may call it, as http://localhost:3000.")
    max_queue: int = _serving(512, "Replies that may wait. Further requests get status 429.", at_least=MAX_SAMPLES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.host != "localhost" and as_address(self.host) is None:
            raise UserError(f"--host={self.host} is not allowed: it must be an IP address, or localhost.")
        for name in self.allow_host:
            if not re.fullmatch(r"[\w.-]+", name):
                raise UserError(f"--allow_host={name} is not allowed: it must be a name alone, as chat.example.org.")
        for origin in self.allow_origin:
            if not re.fullmatch(r"[a-z-]+://[^/\s*A-Z]+", origin):
                raise UserError(f"--allow_origin={origin} is not allowed: it must be like http://localhost:3000.")

    @property
    def address(self) -> Address:
        return ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host)

    def check_key(self, key: str) -> None:
        if not key and not self.address.is_loopback:
            raise UserError(
                f"--host={self.host} lets other machines in, so it needs a key: set {KEY_VARIABLE} to a long secret."
            )
        if not re.fullmatch(r"[!-~]*", key):
            raise UserError(f"{KEY_VARIABLE} must be ASCII without spaces, since clients send it in a header.")


def as_address(text: str) -> Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
