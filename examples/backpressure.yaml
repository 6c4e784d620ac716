# Two million rows fall due each second, and each is hashed eight times: more than a reader can do.
# Watch the limit find the reader's capacity, the delay stay under a second or so, and the rest wait as backlog.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: backpressure
spec:
  dialect: Spark
  batchInterval: 1s
  sources:
    - name: flood
      generator: {rate: 2000000}
  steps:
    - name: hashed
      sql: |
        SELECT md5(md5(md5(md5(md5(md5(md5(md5(CAST(id AS STRING))))))))) AS hash FROM flood
    - name: summary
      sql: SELECT count(*) AS hashed, min(hash) AS lowest FROM hashed
  sinks:
    - name: out
      from: summary
      console: {}
