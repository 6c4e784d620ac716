# Gives each order that is paid within ten minutes, once, whichever of the two sources lags.
#   weir run examples/orders-and-payments.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: paid-orders
spec:
  dialect: Spark
  sources:
    - name: orders
      file: {path: examples/data/orders.csv}
      format: Csv
      schema: time TIMESTAMP, id BIGINT, item STRING
    - name: payments
      file: {path: examples/data/payments.csv}
      format: Csv
      schema: time TIMESTAMP, order_id BIGINT, amount DECIMAL(9,2)
  steps:
    - name: paid
      window: {length: 10m, eventTime: time, lateness: 1m, emit: New}
      sql: |
        SELECT id, item, amount, payments.time AS paid_at
        FROM orders JOIN payments ON id = order_id AND payments.time >= orders.time
  sinks:
    - name: out
      from: paid
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
