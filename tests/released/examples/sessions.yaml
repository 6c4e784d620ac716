# Gives each visitor's session once it is over: when ten minutes have passed, by the views' own times, without another.
#   weir run examples/sessions.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: sessions
spec:
  sources:
    - name: views
      file: {path: examples/data/views.csv}
      format: Csv
      schema: time TIMESTAMP, visitor STRING, page STRING
  steps:
    - name: sessions
      state:
        key: [visitor]
        schema: visitor STRING, began TIMESTAMP, ended TIMESTAMP, views BIGINT
        timeout: 10m
        eventTime: time
        lateness: 1m
      sql: >
        SELECT visitor, min(began) AS began, max(ended) AS ended, sum(views) AS views
        FROM (SELECT visitor, time AS began, time AS ended, 1 AS views FROM views UNION ALL SELECT * FROM state)
        GROUP BY visitor
  sinks:
    - name: out
      from: sessions_expired
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
