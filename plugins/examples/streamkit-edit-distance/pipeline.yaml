source:
  file: log.jsonl
summaries:
  # One real line for each kind of message
  kinds: {type: k-center, point: message, metric: levenshtein, k: 4}
  # A row for each line that is unlike the 1,000 before it
  novel: {type: neighbors, point: message, metric: levenshtein, keep: 1000, nearest: 1, beyond: 12}
