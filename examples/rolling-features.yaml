# Gives each payment with what its card has spent in the hour up to it, and where the card was used before.
#   weir run examples/rolling-features.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: rolling-features
spec:
  dialect: Spark
  sources:
    - name: payments
      file: {path: examples/data/card-payments.csv}
      format: Csv
      schema: time TIMESTAMP, card STRING, city STRING, amount DECIMAL(9,2)
  steps:
    - name: features
      continuous: {eventTime: time, lateness: 1m, retention: 30d}
      sql: |
        SELECT card, time, city, lag(city) OVER (PARTITION BY card ORDER BY time) AS last_city,
          sum(amount) OVER (PARTITION BY card ORDER BY time RANGE INTERVAL 1 HOUR PRECEDING) AS spent
        FROM payments
  sinks:
    - name: out
      from: features
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
