# Gives each order that is not paid within 15 minutes, once those have passed in both sources.
#   weir run examples/unpaid-orders.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: unpaid-orders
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
    - name: unpaid
      window: {length: 15m, eventTime: time, lateness: 1m, emit: New}
      sql: |
        SELECT id, item
        FROM orders LEFT JOIN payments ON id = order_id AND payments.time >= orders.time
        WHERE order_id IS NULL
  sinks:
    - name: out
      from: unpaid
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
