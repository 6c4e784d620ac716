# Gives each visitor's session once it is over: when ten minutes have passed, by the views' own times, without another.
#   weir run examples/sessions.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: sessions
spec:
  dialect: Spark
  sources:
    - name: views
      file: {path: examples/data/views.csv}
      format: Csv
      schema: time TIMESTAMP, visitor STRING, page STRING
  steps:
    - name: sessions
      window: {gap: 10m, eventTime: time, lateness: 1m}
      sql: SELECT visitor, window_start() AS began, max(time) AS ended, count(*) AS views FROM views GROUP BY visitor
  sinks:
    - name: out
      from: sessions
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
