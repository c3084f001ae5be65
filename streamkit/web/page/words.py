"""Certificates and windows in plain words. Numbers are rounded to the side on which the sentence stays true."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from streamkit.api import Plot

Window = dict[str, Any] | None


def certificate_in_words(certificate: dict[str, Any] | None, plot: Plot) -> list[str]:
    error = certificate["error"] if certificate else plot.error
    if error is None:
        return []
    sentences = [plot.claim.replace("{error}", _amount(error, plot.unit, ROUND_CEILING))]
    if certificate is None:
        return sentences
    if (confidence := certificate.get("confidence")) is not None:
        sentences.append(f"This holds with a probability of {_number(_exact(confidence) * 100, ROUND_FLOOR, 8)}%.")
    return [*sentences, _comparison(certificate, plot.unit)]


def _comparison(certificate: dict[str, Any], unit: str) -> str:
    ratio = certificate["ratio"]
    if certificate["error"] == 0:
        return "The summary is exact."
    if ratio is None or not certificate["lower_bound"]:
        return "How close that is to the best summary of this size is not proven."
    if ratio <= 1:
        return "No summary of this size can do better."
    excess = (
        f"{_number((_exact(ratio) - 1) * 100, ROUND_CEILING, 2)}% above"
        if ratio < 1.5
        else f"{_number(_exact(ratio), ROUND_CEILING, 3)} times"
    )
    least = _amount(certificate["lower_bound"], unit, ROUND_FLOOR)
    return f"No summary of this size can get that below {least}, so this one is at most {excess} the best."


def _amount(value: float, unit: str, rounding: str) -> str:
    if unit == "m" and value >= 10_000:
        return f"{_number(_exact(value) / 1000, rounding, 4)} km"
    return f"{_number(_exact(value), rounding, 4)} {unit}".strip()


def _exact(value: float) -> Decimal:
    """The number as it is written in the output."""
    return Decimal(repr(value))


def _number(value: Decimal, rounding: str, digits: int) -> str:
    rounded = Context(digits, rounding).normalize(value)
    return f"{rounded:,f}" if -6 < rounded.adjusted() < 12 else f"{rounded:e}"


def span_in_words(first: Window, last: Window) -> str:
    """From the start of one window to the end of another."""
    if first and last and "start" in first and "end" in last:
        start, end = _moment(first["start"]), _moment(last["end"])
        if start.endswith(" 00:00") and end.endswith(" 00:00"):
            return f"{start[:10]} to {end[:10]} UTC"
        return f"{start} to {end.removeprefix(start[:11])} UTC"
    if first and last and "first" in first and "last" in last:
        return f"records {first['first']:,} to {last['last']:,}"
    return "whole stream"


def _moment(time: str) -> str:
    return time.replace("T", " ").removesuffix(":00Z").removesuffix("Z")
