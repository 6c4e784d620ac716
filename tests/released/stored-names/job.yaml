# The first release ran this, and left the folder `checkpoint`. Each kind of expression has a column there.
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata: {name: job}
spec:
  batchInterval: 100ms
  checkpoint: {path: checkpoint}
  sources:
    - name: a
      exec: {command: [sh, -c, "cat stored.jsonl; exec sleep 60"]}
      format: Json
      schema: "t TIMESTAMP, s STRING, i INT, n BIGINT, d DECIMAL(10,2), x DOUBLE, f BOOLEAN, r STRUCT<v: INT>, l ARRAY<INT>"
  steps:
    - name: out
      window: {length: 1h, eventTime: t}
      sql: >-
        SELECT date_trunc('day', to_timestamp(s)) AS day, upper(substr(s, 1, 4)) || '-' AS year,
          count(*) AS c1, count(DISTINCT i % 2) AS c2, count(s) FILTER (WHERE t > '2026-01-01' AND (i + 1) * 2 <> 4) AS c3,
          sum(i * 2 - n) AS c4, sum(-i) FILTER (WHERE NOT f OR s LIKE '2%') AS c5, sum(d * 2) AS c6,
          sum(CASE WHEN i BETWEEN 1 AND 2 THEN r.v WHEN i IN (3, 4) THEN l[1] ELSE NULL END) AS c7,
          avg(i) AS c8, avg(x / 0.5) AS c9, avg(d) AS c10,
          min(CAST(s AS TIMESTAMP) + INTERVAL '1 day') AS c11, max(date_bin(INTERVAL '1 minute', t)) AS c12,
          max(CAST(n AS TIMESTAMP)) AS c13, min(t - to_timestamp(s)) AS c14, max(try_cast(s AS DATE)) AS c15,
          bool_or(i IS DISTINCT FROM n) AS c16, bool_and(f IS NOT TRUE OR x IS NULL) AS c17, bit_xor(coalesce(i, 0)) AS c18
        FROM a GROUP BY 1, 2
  sinks:
    - {name: out, from: out, console: {}, format: Json}
