# Which posts nearly repeat one of the 2,000 before them? `python configs/generate.py` writes the data.
source:
  file: data/posts.jsonl
summaries:
  repeats: {type: neighbors, point: embedding, id: post, metric: cosine, keep: 2000, nearest: 1, within: 0.02}
sink:
  file: out/duplicates.csv
