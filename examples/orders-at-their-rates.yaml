# Converts each order at the rate that held when it was placed. A compacted topic has the rates by currency.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: orders-at-their-rates
spec:
  dialect: Spark
  sources:
    - name: orders
      kafka: {brokers: ["kafka:9092"], topics: [orders], startFrom: Earliest}
      format: Json
      schema: id BIGINT, currency STRING, amount DECIMAL(9,2), time TIMESTAMP
    - name: rates
      kafka: {brokers: ["kafka:9092"], topics: [rates], startFrom: Earliest}
      format: Json
      changes: Upsert
      key: [currency]
      schema: currency STRING, rate DECIMAL(9,4), time TIMESTAMP
      # Orders do not wait longer than this for the next rate.
      idleTimeout: 10s
  steps:
    - name: priced
      continuous: {eventTime: time, lateness: 5s}
      sql: |
        SELECT o.id, o.amount * r.rate AS euros
        FROM orders o LEFT JOIN rates FOR SYSTEM_TIME AS OF o.time AS r ON o.currency = r.currency
  sinks:
    - name: out
      from: priced
      kafka: {brokers: ["kafka:9092"], topic: priced-orders}
  checkpoint: {volumeClaim: weir-checkpoints}
