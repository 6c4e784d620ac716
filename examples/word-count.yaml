# Counts the words of each batch.
#   weir run examples/word-count.yaml --until-idle
#   weir test examples/word-count.yaml examples/word-count.case.json
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: word-count
spec:
  dialect: Spark
  sources:
    - name: lines
      file: {path: examples/data/river.txt}
      format: Text
  steps:
    - name: words
      sql: SELECT explode(split(lower(value), '\\W+')) AS word FROM lines
    - name: counts
      sql: SELECT word, count(*) AS uses FROM words WHERE word <> '' GROUP BY word ORDER BY uses DESC, word
  sinks:
    - name: out
      from: counts
      console: {}
