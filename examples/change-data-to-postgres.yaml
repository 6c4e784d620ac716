# Keeps a table of each customer's revenue equal to this query on another database, through updates and deletes.
# Debezium writes the topics. The table is: CREATE TABLE revenue (customer bigint PRIMARY KEY, name text, total numeric)
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: revenue
spec:
  dialect: Spark
  sources:
    - name: orders
      kafka: {brokers: ["kafka:9092"], topics: [shop.public.orders], startFrom: Earliest}
      format: Json
      changes: Debezium
      key: [id]
      schema: id BIGINT, customer BIGINT, amount DECIMAL(12,2)
    - name: customers
      kafka: {brokers: ["kafka:9092"], topics: [shop.public.customers], startFrom: Earliest}
      format: Json
      changes: Debezium
      key: [id]
      schema: id BIGINT, name STRING
  steps:
    - name: revenue
      continuous: {}
      sql: |
        SELECT customer, name, total
        FROM (SELECT customer, sum(amount) AS total FROM orders GROUP BY customer)
        JOIN customers ON customer = customers.id
  sinks:
    - name: out
      from: revenue
      postgres: {url: "postgres://weir:${PASSWORD}@postgres/reports", table: revenue, upsertKey: [customer]}
  envFrom:
    - secretRef: {name: reports}  # PASSWORD
  checkpoint: {volumeClaim: weir-checkpoints}
