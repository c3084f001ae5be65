"""Certificates and windows in plain words. Numbers are rounded to the side on which the sentence stays true."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from streamkit.api import Plot
from streamkit.rounding import down, up, written

Window = dict[str, Any] | None

_LEAST_PERCENT = Decimal("0.1")
"""The error and its bound are shown with four digits, which tell nothing finer than this."""


def certificate_in_words(certificate: dict[str, Any] | None, plot: Plot) -> list[str]:
    error = certificate["error"] if certificate else plot.error
    if error is None:
        return []
    sentences = [plot.claim.replace("{error}", _amount(error, plot.unit, up))]
    if certificate is None:
        return sentences
    if (confidence := certificate.get("confidence")) is not None:
        sentences.append(f"This holds with a probability of {down(written(confidence) * 100, 8)}%.")
    return [*sentences, _comparison(certificate, plot.unit)]


def _comparison(certificate: dict[str, Any], unit: str) -> str:
    ratio = certificate["ratio"]
    if certificate["error"] == 0:
        return "The summary is exact."
    if ratio is None or not certificate["lower_bound"]:
        return "How close that is to the best summary of this size is not proven."
    if ratio <= 1:
        return "No summary of this size can do better."
    percent = max((written(ratio) - 1) * 100, _LEAST_PERCENT)
    excess = f"{up(percent, 2)}% above" if ratio < 1.5 else f"{up(ratio, 3)} times"
    least = _amount(certificate["lower_bound"], unit, down)
    return f"No summary of this size can get that below {least}, so this one is at most {excess} the best."


def _amount(value: float, unit: str, rounded: Callable[[Decimal, int], str]) -> str:
    if unit == "m" and value >= 10_000:
        return f"{rounded(written(value) / 1000, 4)} km"
    return f"{rounded(written(value), 4)} {unit}".strip()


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
