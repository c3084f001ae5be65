# Kafka to Kafka, exactly once. `make demo-kafka` starts a broker, feeds it readings and runs this.
name: ${NAME:-plant}
source:
  kafka: {servers: "${KAFKA:-127.0.0.1:9092}", topic: "${NAME:-plant}.readings"}
key: kafka.key
time: ts
window: 1h
summaries:
  shape: {type: max-error, value: temperature, buckets: 32}
sink:
  kafka: {topic: "${NAME:-plant}.summaries"}
http: {listen: "${LISTEN:-127.0.0.1:9464}"}
