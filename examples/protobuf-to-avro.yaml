# Reads Protobuf from every region's topic, and writes Avro with a registered schema, logged in by OAuth.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: paid-orders
spec:
  sources:
    - name: orders
      kafka:
        brokers: ["kafka:9093"]
        topicPattern: orders\..+
        startFrom: Earliest
        auth: &login
          oauth: {tokenUrl: "https://login.example.com/token", clientId: weir, clientSecret: "${CLIENT_SECRET}"}
      format: Protobuf
      protobuf: {registry: "http://schema-registry:8081"}
      schema: >-
        id BIGINT, state STRING, paid_at TIMESTAMP, lines ARRAY<STRUCT<item: STRING, cents: BIGINT>>,
        _topic STRING, _headers MAP<STRING, STRING>
  steps:
    - name: paid
      sql: SELECT id, lines, _topic AS region, paid_at, _headers FROM orders WHERE state = 'PAID'
  sinks:
    - name: out
      from: paid
      kafka:
        brokers: ["kafka:9093"]
        topic: paid-orders
        key: id
        timestampColumn: paid_at
        headersColumn: _headers
        auth: *login
      format: Avro
      avro: {registry: "http://schema-registry:8081"}
      delivery: ExactlyOnce
  checkpoint: {volumeClaim: weir-checkpoints}
  envFrom:
    - secretRef: {name: kafka-login}
