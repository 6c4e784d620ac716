# Copies Avro orders from a secured topic to Parquet files, with no receiver. The Secret "kafka" holds KAFKA_PASSWORD.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: orders
spec:
  sources:
    - name: orders
      kafka:
        brokers: ["kafka:9093"]
        topics: [orders]
        mode: Direct
        startFrom: Earliest
        maxRatePerPartition: 20000
        properties:
          security.protocol: SASL_SSL
          sasl.mechanism: SCRAM-SHA-512
          sasl.username: weir
          sasl.password: ${KAFKA_PASSWORD}
      format: Avro
      avro: {registry: "http://schema-registry:8081"}
      schema: id BIGINT, total DECIMAL(12,2), _timestamp TIMESTAMP
  sinks:
    - name: archive
      from: orders
      file: {path: "s3://lake/orders"}
      format: Parquet
  checkpoint: {path: "s3://weir/orders"}
  envFrom:
    - secretRef: {name: kafka}
    - secretRef: {name: store}
