# Joins orders with a table of countries, which is read again every five minutes.
#   weir run examples/enrichment.yaml --for 5s
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: enrichment
spec:
  dialect: Spark
  sources:
    - name: orders
      generator: {rate: 5}
  tables:
    - name: countries
      file: {path: examples/data/countries.csv}
      format: Csv
      schema: code BIGINT, country STRING, currency STRING
      refresh: 5m
  steps:
    - name: enriched
      sql: SELECT id, country, currency FROM orders LEFT JOIN countries ON id % 5 = code
  sinks:
    - name: out
      from: enriched
      console: {}
