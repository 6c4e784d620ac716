# Writes 100,000 rows to Parquet files, each row once. Kill it and run it again: it goes on where it stopped.
#   weir run examples/exactly-once-files.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: archive
spec:
  dialect: Spark
  sources:
    - name: numbers
      generator: {rate: 10000, count: 100000}
  steps:
    - name: sharded
      sql: SELECT id % 3 AS shard, id, time FROM numbers
  sinks:
    - name: files
      from: sharded
      file: {path: /tmp/weir-archive/out, partitionBy: [shard], rollInterval: 5s}
      format: Parquet
  checkpoint:
    path: /tmp/weir-archive/checkpoint
