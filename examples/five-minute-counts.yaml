# Counts each page's views in the five minutes in which they happened, however late they are read.
#   weir run examples/five-minute-counts.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: counts
spec:
  dialect: Spark
  sources:
    - name: views
      file: {path: examples/data/views.csv}  # or kafka: {brokers: [...], topics: [views]}
      format: Csv
      schema: time TIMESTAMP, visitor STRING, page STRING
  steps:
    - name: counts
      window: {length: 5m, eventTime: time, lateness: 1m}
      sql: SELECT window_start() AS start, page, count(*) AS views FROM views GROUP BY page
  sinks:
    - name: out
      from: counts
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
