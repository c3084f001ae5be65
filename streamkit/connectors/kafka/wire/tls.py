"""TLS for brokers, the schema registry and the token server, and the HTTP requests that the last two take."""

import http.client
import os
import ssl
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

import anyio
from pydantic import SecretStr

from streamkit.api import StreamkitError, UsageError
from streamkit.connectors.kafka.wire.errors import UnavailableError

_HTTP_SECONDS = 10.0
_MOST_BYTES = 16 * 2**20
_DATES, _UNKNOWN_ISSUER, _OTHER_HOST = {9, 10}, {2, 18, 19, 20, 21}, {62, 64}
"""OpenSSL's `X509_V_ERR` codes."""


@cache
def tls_context(
    section: str, ca: Path | None, cert: Path | None = None, key: Path | None = None, password: SecretStr | None = None
) -> ssl.SSLContext:
    """`section` is where the pipeline names these files, for messages."""
    for name, path in (("ca", ca), ("cert", cert), ("key", key)):
        if path and not (path.is_file() and os.access(path, os.R_OK)):
            raise UsageError(f"{section}.{name}: {path} is not a file that can be read")
    try:
        context = ssl.create_default_context(cafile=ca)
    except ssl.SSLError:
        raise UsageError(f"{section}.ca: {ca} holds no certificate in PEM format") from None
    if ca:
        # Python 3.13 refuses an authority without a key usage extension, which `openssl req -x509` leaves out. The user
        # has named this one, and Kafka's own clients take it. Signatures, dates and host names are still checked.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert:
        try:  # With no password at all, OpenSSL would ask the terminal for one.
            context.load_cert_chain(cert, key, password.get_secret_value() if password else "")
        except OSError:
            cause = "both must be in PEM format and belong together, and an encrypted key needs the right key_password"
            raise UsageError(f"{section}.cert: cannot load {cert} with its key; {cause}") from None
    return context


def distrust(error: ssl.SSLCertVerificationError, ca_setting: str) -> str:
    """The rest of a sentence about a server: why its certificate was refused, and what helps against that cause."""
    if error.verify_code in _OTHER_HOST:
        hint = "use a host name that the certificate lists"
    elif error.verify_code in _DATES:
        hint = "renew it, or set this machine's clock"
    elif error.verify_code in _UNKNOWN_ISSUER:
        hint = f"set {ca_setting} to the authority that signed it"
    else:
        hint = f"have it issued again without that fault, or name its authority in {ca_setting}"
    return f"has a certificate that is not trusted ({error.verify_message.rstrip('.')}); {hint}"


class HttpClient:
    """Asks one server over HTTP or HTTPS. `name` is what messages call that server."""

    def __init__(self, name: str, context: ssl.SSLContext, ca_setting: str) -> None:
        self.name, self._ca_setting = name, ca_setting
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))

    async def ask(
        self, url: str, accept: str, authorization: str | None, form: bytes | None = None
    ) -> tuple[int, bytes]:
        """The status and body of the reply. Raises `UnavailableError` if there is none."""
        request = urllib.request.Request(url, form, {"Accept": accept})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        return await anyio.to_thread.run_sync(self._ask, request, abandon_on_cancel=True)

    def _ask(self, request: urllib.request.Request) -> tuple[int, bytes]:
        try:
            try:
                response = self._opener.open(request, timeout=_HTTP_SECONDS)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.read(_MOST_BYTES)
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise StreamkitError(f"{self.name} {distrust(reason, self._ca_setting)}") from None
            raise UnavailableError(str(reason)) from None
