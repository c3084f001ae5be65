"""Access tokens for `OAUTHBEARER`, by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import base64
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote_plus, urlencode

import anyio
import msgspec
from pydantic import SecretStr

from streamkit.api import StreamkitError
from streamkit.connectors.kafka.settings import Sasl
from streamkit.connectors.kafka.wire.errors import UnavailableError
from streamkit.connectors.kafka.wire.tls import HttpClient, tls_context

_RENEW_AFTER, _USE_UNTIL = 0.5, 0.9
"""Shares of a token's life. Between them it still serves if the token server is down."""
_UNSTATED_SECONDS = 60.0
_REFUSALS = {
    "invalid_client": "check sasl.client_id and client_secret",
    "invalid_scope": "check sasl.scope",
    "unauthorized_client": "allow this client the grant client_credentials",
    "unsupported_grant_type": "allow this client the grant client_credentials",
}


class Token(NamedTuple):
    """An access token, and the times at which to renew it and to stop using it."""

    value: SecretStr
    renew_at: float
    use_until: float


class _Reply(msgspec.Struct):
    """The parts of a token server's reply that we read."""

    access_token: str = ""
    expires_in: float | None = None
    error: str = ""


class TokenSource:
    """Fetches a token when a connection needs one, and shares it among connections until it is due for renewal."""

    def __init__(self, sasl: Sasl) -> None:
        assert sasl.token_url and sasl.client_id and sasl.client_secret
        self._url = sasl.token_url
        self._http = HttpClient(f"the token server at {self._url}", tls_context("sasl", sasl.ca), "sasl.ca")
        login = f"{quote_plus(sasl.client_id)}:{quote_plus(sasl.client_secret.get_secret_value())}"
        self._authorization = "Basic " + base64.b64encode(login.encode()).decode()
        self._form = urlencode({"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {}))
        self._token: Token | None = None
        self._fetching = anyio.Lock()

    async def current(self) -> Token:
        async with self._fetching:
            if self._token is None or anyio.current_time() >= self._token.renew_at:
                try:
                    self._token = await self._fetch()
                except UnavailableError as error:
                    if self._token is None or (now := anyio.current_time()) >= self._token.use_until:
                        raise UnavailableError(f"{self._http.name} is not answering: {error}") from None
                    self._token = self._token._replace(renew_at=(now + self._token.use_until) / 2)
            return self._token

    async def _fetch(self) -> Token:
        """No message quotes the reply, since a server may repeat the request in it."""
        began, reply = anyio.current_time(), _Reply()
        status, body = await self._http.ask(self._url, "application/json", self._authorization, self._form.encode())
        with suppress(ValueError, msgspec.DecodeError):
            reply = msgspec.json.decode(body, type=_Reply, strict=False)  # Some servers quote `expires_in`.
        if status == 200 and re.fullmatch(r"[!-~]+", reply.access_token):
            life = reply.expires_in or _UNSTATED_SECONDS
            return Token(SecretStr(reply.access_token), began + _RENEW_AFTER * life, began + _USE_UNTIL * life)
        if status >= 500 or status in (408, 429):
            raise UnavailableError(f"status {status}")
        hint = _REFUSALS.get("invalid_client" if status == 401 else reply.error, "check sasl.token_url and its client")
        raise StreamkitError(f"{self._http.name} gave no token (status {status}); {hint}")
