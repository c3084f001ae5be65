# Where are the latest 10,000 pickups dense? `python configs/generate.py` writes the data.
source:
  file: data/pickups.csv
time: ts
summaries:
  hotspots:
    type: neighbors
    point: [lat, lon]
    metric: haversine
    keep: 10000
    analyses:
      dbscan: {radius: 100, min_points: 25}  # metres
sink:
  file: out/hotspots.jsonl
