# Three boilers, a day of readings. `python configs/generate.py` writes the data.
source:
  file: data/plant.csv
key: boiler
time: ts
window: 6h
summaries:
  shape: {type: max-error, value: temperature, buckets: 64}
  states: {type: k-center, point: [temperature, pressure], k: 4}
sink:
  file: out/plant.jsonl
