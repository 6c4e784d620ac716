# Passes each event on once. An id is forgotten an hour after it was last seen.
#   weir run examples/deduplication.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: deduplication
spec:
  dialect: Spark
  sources:
    - name: ticks
      generator: {rate: 10, count: 30}
  steps:
    - name: events  # stands in for a topic with repeats
      sql: SELECT id % 12 AS event, time FROM ticks
    - name: seen
      state: {key: [event], schema: "event BIGINT, time TIMESTAMP, is_new BOOLEAN", timeout: 1h}
      sql: |
        SELECT event, min(time) AS time, bool_and(is_new) AS is_new
        FROM (SELECT event, time, true AS is_new FROM events UNION ALL SELECT event, time, false FROM state)
        GROUP BY event
    - name: firsts
      sql: SELECT event, time FROM seen WHERE is_new
  sinks:
    - name: out
      from: firsts
      console: {}
      format: Json
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
