# Posts the error lines of a TCP stream to a webhook, at most five requests a second.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: alerts
spec:
  dialect: Spark
  sources:
    - name: lines
      socket: {address: "localhost:9999"}
      format: Text
  steps:
    - name: errors
      sql: SELECT value AS text FROM lines WHERE value LIKE '%ERROR%'
  sinks:
    - name: hook
      from: errors
      http: {url: "http://localhost:8080/alerts", body: Array, maxRequestsPerSecond: 5}
