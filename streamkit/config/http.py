"""The `http` section."""

from pydantic import SecretStr

from streamkit.config.section import Section


class Http(Section):
    listen: str | None = None
    """`None` for the default address, which another replica may hold."""
    token: SecretStr | None = None
