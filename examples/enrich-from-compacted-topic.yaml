# Gives each order with its customer's present tier, which a compacted topic has by the customer's id.
# A change of tier updates all of that customer's orders.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: enriched-orders
spec:
  dialect: Spark
  sources:
    - name: customers
      kafka: {brokers: ["kafka:9092"], topics: [customers], startFrom: Earliest}
      format: Json
      changes: Upsert
      key: [id]
      schema: id BIGINT, tier STRING
    - name: orders
      kafka: {brokers: ["kafka:9092"], topics: [orders], startFrom: Earliest}
      format: Json
      changes: Upsert
      key: [id]
      schema: id BIGINT, customer BIGINT, amount DECIMAL(9,2)
  steps:
    - name: enriched
      continuous: {}
      sql: SELECT orders.id, amount, tier FROM orders LEFT JOIN customers ON customer = customers.id
  sinks:
    - name: out
      from: enriched
      kafka: {brokers: ["kafka:9092"], topic: enriched-orders, key: id}
  checkpoint: {volumeClaim: weir-checkpoints}
