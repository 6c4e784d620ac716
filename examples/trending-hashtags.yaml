# The five most used hashtags of the last minute, every two seconds.
#   weir run examples/trending-hashtags.yaml --for 10s
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: hashtags
spec:
  dialect: Spark
  sources:
    - name: ticks
      generator: {rate: 100}
  steps:
    - name: posts  # stands in for a topic of posts
      sql: |
        SELECT 'look at #tag' || floor(1 / (rand() + 0.05)) || ' and #weir' AS text FROM ticks
    - name: words
      sql: SELECT explode(split(text, ' ')) AS word FROM posts
    - name: trending
      window: {length: 1m, slide: 2s}
      sql: |
        SELECT window_end() AS until, word AS tag, count(*) AS uses FROM words
        WHERE word LIKE '#%' GROUP BY word ORDER BY uses DESC LIMIT 5
  sinks:
    - name: out
      from: trending
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
