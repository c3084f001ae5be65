"""Threshold algorithms, which the StreamStrap ladder turns into certified summarizers."""

from streamkit.api.summarizer import S, SummaryType


class ThresholdAlgorithm(SummaryType[S]):
    pass
