"""Points in time as settings give them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction

from streamkit.api.times import EARLIEST, LATEST, SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment_of(text: str, zone: tzinfo = UTC) -> int:
    """Nanoseconds, from ISO 8601 or seconds since the epoch. A time that names no zone is in `zone`."""
    text = text.strip()
    if re.fullmatch(r"-?\d+(\.\d{1,9})?", text) and not re.fullmatch(r"(19|20)\d\d(\d\d){0,2}", text):
        time = int(Fraction(text) * SECOND)
    else:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a time; write one such as 2026-03-01 or 2026-03-01T12:00:00Z") from None
        beyond = re.search(r"[.,]\d{6}(\d{1,3})", text)  # Python keeps only microseconds
        since = moment.replace(tzinfo=moment.tzinfo or zone) - _EPOCH
        time = since // timedelta(microseconds=1) * 1000 + (int(beyond[1].ljust(3, "0")) if beyond else 0)
    if not EARLIEST <= time < LATEST:
        raise ValueError(f"{text!r} is not between the years 1700 and 2200")
    return time
