"""The `schema_registry` section of a Kafka source."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from streamkit.config.section import LocalPath, Section

_URL = re.compile(r"https?://(\w[\w-]{0,62}(\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w./~%:-]*)?", re.I | re.A)


def _url(url: str) -> str:
    """The messages quote nothing, since a URL may hold a password."""
    if "@" in url:
        raise ValueError("keep credentials out of the url, which is logged; set username and password")
    if not (found := _URL.fullmatch(url)) or int((found[3] or ":1")[1:]) > 65_535:
        raise ValueError("expected one address, such as http://registry:8081")
    return url.rstrip("/")


class SchemaRegistry(Section):
    url: Annotated[str, AfterValidator(_url)] = Field(description="Such as http://registry:8081.")
    username: str | None = Field(None, description="With password, for basic authentication.")
    password: SecretStr | None = None
    token: SecretStr | None = Field(None, description="A bearer token, in place of username and password.")
    ca: LocalPath | None = Field(None, description="A PEM file of the authorities to trust, in place of the system's.")
    cert: LocalPath | None = Field(None, description="A PEM file of this client's certificate.")
    key: LocalPath | None = Field(None, description="A PEM file of its key, unless `cert` holds that too.")

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"url": given}

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        if self.token and self.username:
            raise ValueError("give either token, or username and password")
        if self.token and not re.fullmatch(r"[!-~]+", self.token.get_secret_value()):
            raise ValueError("a token has no spaces, line breaks or characters beyond ASCII")
        if self.key and not self.cert:
            raise ValueError("a key needs its certificate; add cert")
        return self
