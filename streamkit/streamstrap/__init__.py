"""The StreamStrap ladder."""

from typing import Any

from streamkit.api import Settings, Summarizer, ThresholdAlgorithm


def StreamStrap(algorithm: type[ThresholdAlgorithm[Any]], settings: Settings) -> Summarizer[Any]:
    raise NotImplementedError
