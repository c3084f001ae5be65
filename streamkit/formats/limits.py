"""The stated limits of a record, and the causes with which it is refused."""

from streamkit.batch import RECORD_BYTES

MAX_RECORD = 16 * 2**20
MAX_DEPTH = 64
MOST_RECORDS = 2**18
"""The most records in one table. A rejected record takes far more memory than its text, which may be two bytes."""

TOO_LONG = "the record is longer than the limit of 16 MiB"
TOO_DEEP = f"the record is nested deeper than the limit of {MAX_DEPTH} levels"


def not_text(encoding: str) -> str:
    return f"the text is not valid {encoding}; set encoding to the one it was saved in, such as cp1252 or utf-16"


def shown(text: bytes) -> str:
    """As much of a record's text as `rejected` shows."""
    return text[:RECORD_BYTES].decode(errors="replace").strip("\r\n")
