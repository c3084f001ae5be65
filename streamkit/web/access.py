"""Who may see users' data."""

import hmac
import ipaddress
import re
from dataclasses import dataclass

from pydantic import SecretStr
from starlette.exceptions import HTTPException
from starlette.requests import Request

CHALLENGE = {"WWW-Authenticate": "Bearer"}


@dataclass(frozen=True)
class Access:
    """The rule for routes with user data: a request needs the token, or if there is none must come over loopback."""

    token: SecretStr | None
    loopback: bool
    """Whether only this machine can connect."""

    @property
    def shut(self) -> bool:
        """Whether nobody may see data."""
        return not (self.token or self.loopback)

    def check(self, request: Request) -> None:
        self.check_place(request)
        if not self.knows(request):
            raise HTTPException(401, "send the pipeline's http.token as `Authorization: Bearer TOKEN`", CHALLENGE)

    def check_place(self, request: Request) -> None:
        """Refuses a request that not even the right token would let in."""
        if self.shut:
            raise HTTPException(403, "beyond loopback, data is served only with a token; set http.token")
        # A foreign site can point its own name at 127.0.0.1, and then read this server through a visitor's browser.
        if not (self.token or _names_loopback(request.headers.get("host", ""))):
            raise HTTPException(403, "without http.token, data is served only as localhost or 127.0.0.1")

    def knows(self, request: Request) -> bool:
        """Whether the request has the token, or needs none."""
        if not self.token:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode(), self.token.get_secret_value().encode())
        return right and scheme.lower() == "bearer"


def _names_loopback(header: str) -> bool:
    host = re.sub(r":\d*$", "", header).lower()
    try:
        return host == "localhost" or ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return False
