"""Hourly min, max and count for each key, exactly once, in Quix Streams.

`python quix_kafka.py SERVERS SOURCE SINK STATE_FOLDER` runs until it is stopped.
"""

import sys
from datetime import timedelta

from quixstreams import Application
from quixstreams.dataframe.windows import Count, Max, Min

servers, source, sink, folder = sys.argv[1:]
app = Application(
    servers,
    consumer_group=sink,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=folder,
    loglevel="WARNING",
)
readings = app.topic(source, key_deserializer="str", timestamp_extractor=lambda value, *_: value["ts"] * 1000)
hours = app.dataframe(readings).tumbling_window(timedelta(hours=1), grace_ms=timedelta(seconds=10))
folded = hours.agg(low=Min("value"), high=Max("value"), count=Count()).final()
rows = folded.apply(lambda row, key, *_: [key, row["low"], row["high"], row["count"]], metadata=True)
rows.to_topic(app.topic(sink, key_serializer="str"))
app.run()
