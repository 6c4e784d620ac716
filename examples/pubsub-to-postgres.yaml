# Keeps each device's last reading in a table. The Secret "database" holds PASSWORD.
#   CREATE TABLE readings (device text PRIMARY KEY, celsius float8, at timestamptz)
# A message: {"celsius": 21.5}, with the attribute "device".
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: readings
spec:
  dialect: Spark
  sources:
    - name: messages
      pubsub: {project: my-project, subscription: readings}
      format: Json
      schema: celsius DOUBLE, _timestamp TIMESTAMP, _headers MAP<STRING, STRING>
  steps:
    - name: latest
      sql: |
        SELECT _headers['device'] AS device, max_by(celsius, _timestamp) AS celsius, max(_timestamp) AS at
        FROM messages GROUP BY device
  sinks:
    - name: table
      from: latest
      postgres: {url: "postgres://weir:${PASSWORD}@postgres/iot", table: readings, upsertKey: [device]}
  deadLetter: {console: {}}
  pod: {serviceAccountName: readings}  # bound to a Google service account that may consume the subscription
  envFrom:
    - secretRef: {name: database}
