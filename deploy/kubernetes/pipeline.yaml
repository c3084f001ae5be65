name: plant
source:
  kafka: {servers: "${KAFKA:-kafka:9092}", topic: readings}
key: kafka.key
window: 1h
emit_every: 10s
summaries:
  shape: {type: max-error, value: temperature, buckets: 64}
  modes: {type: k-center, point: [temperature, pressure], k: 8}
sink:
  kafka: {topic: readings.summaries}
http:
  listen: "${LISTEN:-0.0.0.0:9464}"
  token: "${STREAMKIT_TOKEN}"
