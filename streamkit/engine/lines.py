"""The lines that users read: summaries and rows."""

import hashlib
from typing import Any

import msgspec

from streamkit.api import Certificate, Settings

OUTPUT_VERSION = 1


def summary_id(pipeline: str, summary: str, key: str | None, window: dict[str, Any] | None, part: str | None) -> str:
    """The same for every version of one summary. A row's id is this, a dash and the row's position."""
    identity = msgspec.json.encode((pipeline, summary, key, window and list(window.values()), part))
    return hashlib.blake2b(identity, digest_size=16).hexdigest()


def written_settings(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_none=True)


def written_certificate(certificate: Certificate | None) -> dict[str, Any] | None:
    if certificate is None:
        return None
    written = {"error": certificate.error, "lower_bound": certificate.lower_bound, "ratio": certificate.ratio}
    return written if certificate.confidence is None else written | {"confidence": certificate.confidence}
