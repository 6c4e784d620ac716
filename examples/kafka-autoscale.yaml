# Counts each batch's page views by country, from one topic to another, on as many readers as the load needs.
# A record: {"country": "NO", "kind": "view", "url": "/"}
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: views
spec:
  dialect: Spark
  batchInterval: 1s
  sources:
    - name: events
      kafka: {brokers: ["${KAFKA}"], topics: [events], startFrom: Earliest}
      format: Json
      schema: country STRING, kind STRING, url STRING
  steps:
    - name: views
      sql: |
        SELECT batch_time() AS time, country, count(*) AS views
        FROM events WHERE kind = 'view' GROUP BY country
  sinks:
    - name: out
      from: views
      kafka: {brokers: ["${KAFKA}"], topic: views, key: country}
  env:
    - {name: KAFKA, value: "kafka:9092"}
  readers:
    autoscale: {min: 1, max: 8}
    resources:
      limits: {cpu: "1", memory: 512Mi}
