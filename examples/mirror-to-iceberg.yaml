# Keeps an Iceberg table equal to a database's table, through updates and deletes. Debezium writes the topic.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: orders
spec:
  sources:
    - name: orders
      kafka: {brokers: ["kafka:9092"], topics: [shop.public.orders], startFrom: Earliest}
      format: Json
      changes: Debezium
      key: [id]
      schema: id BIGINT, customer BIGINT, amount DECIMAL(12,2), placed TIMESTAMP
  sinks:
    - name: table
      from: orders
      iceberg:
        catalog: https://catalog.example.com/api/catalog
        table: shop.orders
        properties: {warehouse: lake, credential: "${CLIENT_ID}:${CLIENT_SECRET}"}
        partitionBy: ["month(placed)"]
        upsertKey: [id]
  envFrom:
    - secretRef: {name: lake}  # CLIENT_ID, CLIENT_SECRET, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION
  checkpoint: {path: "s3://weir/orders"}
