# Appends a topic to a Delta table, exactly once, with a folder for each day.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: clicks
spec:
  dialect: Spark
  sources:
    - name: clicks
      kafka: {brokers: ["kafka:9092"], topics: [clicks], startFrom: Earliest}
      format: Json
      schema: user STRING, page STRING, at TIMESTAMP, tags ARRAY<STRING>
  steps:
    - name: dated
      sql: SELECT *, to_date(at) AS day FROM clicks
  sinks:
    - name: table
      from: dated
      delta: {path: "s3://lake/clicks", partitionBy: [day]}
  envFrom:
    - secretRef: {name: lake}  # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION
  checkpoint: {path: "s3://weir/clicks"}
