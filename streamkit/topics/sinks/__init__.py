"""Lines as bytes: JSON Lines, and flat tables in CSV, TSV and Parquet."""

from streamkit.topics.sinks.encoders import Encoder, encoder_for, to_json
from streamkit.topics.sinks.flat import shaped

__all__ = ["Encoder", "encoder_for", "shaped", "to_json"]
