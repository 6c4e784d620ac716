SELECT g, count(*), count(n, flag), count(DISTINCT n, w), count(DISTINCT arr), sum(n), sum(d), sum(big), sum(num), sum(DISTINCT n), avg(n), avg(DISTINCT k), min(w), max(m), max(flag) FROM t GROUP BY g
SELECT g, string(avg(m)) AS a, string(sum(m * 1.19)) AS b, string(avg(m / 3)) AS c, try_sum(big) AS d, try_avg(m) AS e, round(avg(m), 2) AS f, sum(m) FILTER (WHERE n > 0) AS h, avg(m) FILTER (WHERE false) AS i, bigint(sum(ts2 - ts)) AS j, bigint(avg(ts2 - ts)) AS k FROM t GROUP BY g
SELECT try_sum(9223372036854775807 + 0 * id) AS v FROM t
SELECT sum(9223372036854775807 + 0 * id) AS v FROM t
SELECT count(*) AS a, sum(n) AS b, max(w) AS c, collect_list(n) AS d, median(n) AS e, avg(m) AS f, count_if(flag) AS h, max_by(w, n) AS i, bool_or(flag) AS j, percentile(n, array(0.5)) AS k, listagg(w) AS l FROM t WHERE id > 9
SELECT g, every(flag) AS a, any(flag) AS b, some(n > 50) AS c, bit_and(n) AS d, bit_xor(big) AS e, min(arr) AS f, max(st) AS h, min(st) AS i, min_by(s, ts) AS j, max_by(items, id) AS k, max_by(mp, d) AS l, min_by(dt, struct(n, id)) AS o, max_by(m, dt) AS p FROM t GROUP BY g
SELECT g, last(w) AS a, first(st.y, true) AS b, last(st.x) IGNORE NULLS AS c, first_value(n) AS d, last_value(st.x, true) AS e, any_value(st.x, true) AS f FROM t GROUP BY g
SELECT g, sort_array(collect_set(w)) AS a, sort_array(collect_list(st)) AS b, size(collect_set(arr)) AS c, sort_array(collect_list(DISTINCT n)) AS d, sort_array(collect_union(arr)) AS e, sort_array(collect_list(n) FILTER (WHERE flag)) AS f, sort_array(flatten(collect_list(tags))) AS h FROM t GROUP BY g
SELECT g, listagg(w, ',') WITHIN GROUP (ORDER BY id DESC) AS a, string_agg(w) WITHIN GROUP (ORDER BY st.x NULLS LAST, id) AS b, listagg(DISTINCT w, '|') WITHIN GROUP (ORDER BY w) AS c, mode() WITHIN GROUP (ORDER BY n) AS d, mode(k, true) AS e FROM t GROUP BY g
SELECT g, array(stddev(n), std(d), stddev_samp(m), var_pop(n), var_samp(k), covar_pop(n, d), covar_samp(n, d), skewness(d), kurtosis(d), corr(n, k)) AS v FROM t GROUP BY g
SELECT g, array(regr_avgx(d, k), regr_avgy(d, k), regr_count(d, k), regr_slope(d, k), regr_intercept(d, k), regr_r2(d, k), regr_sxx(d, k), regr_syy(d, k), regr_sxy(d, k), regr_r2(1, k), regr_slope(d, 1)) AS v FROM t GROUP BY g
SELECT percentile(n, array(0, 0.3, 1)) AS a, percentile_approx(n, array(0, 0.2, 0.21, 0.5, 1)) AS b, approx_percentile(m, 0.75, 100) AS c, percentile_cont(0.3) WITHIN GROUP (ORDER BY d) AS d, percentile_disc(0.3) WITHIN GROUP (ORDER BY n DESC) AS e, median(m) AS f, percentile_approx(ts, 0.5) AS h, approx_count_distinct(n, 0.01) AS i FROM t
SELECT g, bitmap_count(bitmap_construct_agg(k)) AS a, bitmap_count(bitmap_or_agg(binary(w))) AS b, bitmap_count(bitmap_and_agg(binary(w))) AS c FROM t WHERE id IN (1, 4, 6) GROUP BY g
SELECT g, flag, grouping(flag) AS a, grouping_id() AS b, grouping_id(g, flag) AS c, count(*) AS v FROM t GROUP BY CUBE (g, flag)
SELECT upper(g) AS u, n > 0 AS p, count(*) AS v FROM t GROUP BY GROUPING SETS ((n > 0), (upper(g), n > 0), ())
SELECT g, w, count(*) AS v FROM t GROUP BY g, ROLLUP (w) HAVING grouping(w) = 1
SELECT g, flag, max(n) AS v FROM t GROUP BY 1, 2 WITH ROLLUP
SELECT g, n % 2 AS odd, 1 AS one, count(*) + 1 AS v FROM t GROUP BY ALL
SELECT st.x, arr, count(*) AS v FROM t GROUP BY st.x, arr
SELECT G, 'c' AS c, sum(N) AS n, n2 AS twice FROM (SELECT *, 2 AS n2 FROM t) GROUP BY g, c, n2 HAVING n > 0 AND max(n) < 50
SELECT n + 1 AS n, count(*) AS v FROM t GROUP BY n HAVING n > 7
SELECT g, sum(n) AS total, total / count(*) AS mean FROM t GROUP BY g ORDER BY max(k) DESC, total LIMIT 2
SELECT count(*) AS v FROM t HAVING min(n) < 0
SELECT sum(CAST(m AS INT)) AS a, sum(m) AS b, sum(CAST(n AS DOUBLE)) AS c, sum(n) AS d, sum(st.x) AS e FROM t
SELECT g, w FROM t GROUP BY g
SELECT id FROM t WHERE count(*) > 1
SELECT sum(count(*)) FROM t
SELECT g, sum(sum(n)) OVER () AS a, rank() OVER (ORDER BY count(*) DESC) AS b FROM t GROUP BY g
SELECT id, ntile(2) OVER x AS a, cume_dist() OVER x AS b, lead(w, 2, 'none') OVER x AS c, lag(st.x, 1, k) OVER x AS d, nth_value(w, 2) OVER x AS e, lag(st.x) IGNORE NULLS OVER x AS f, lag(n, -1) OVER x AS h, last(w) OVER x AS i, lag(arr) OVER x AS j, lead(m, 1, 0) OVER x AS l FROM t WINDOW x AS (ORDER BY id)
SELECT id, avg(m) OVER x AS a, collect_list(st.x) OVER x AS b, max_by(w, d) OVER x AS c, count_if(flag) OVER x AS d, min(st) OVER x AS e, stddev(n) OVER x AS f, sort_array(collect_set(n) OVER x) AS h, first(st.x, true) OVER x AS i FROM t WINDOW x AS (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)
SELECT id, sum(k) OVER (ORDER BY n RANGE BETWEEN 7 PRECEDING AND 1 FOLLOWING) AS a, count(*) OVER (ORDER BY dt RANGE 40 PRECEDING) AS b, count(*) OVER (ORDER BY ts DESC RANGE BETWEEN CURRENT ROW AND INTERVAL 3 MONTHS FOLLOWING) AS c, max(n) OVER (PARTITION BY g) AS d, sum(n) OVER (ORDER BY n) AS e, median(n) OVER (PARTITION BY g) AS f, sum(m) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS h, rank() OVER (ORDER BY st DESC) AS i FROM t
count(*) OVER (ORDER BY ts RANGE 60 PRECEDING)
row_number() OVER ()
SELECT g, id FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY n DESC, id) = 1
SELECT g, id FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY ts) AS place FROM t) WHERE place <= 2
SELECT id FROM t ORDER BY n DESC, id LIMIT 2 OFFSET 4
SELECT id FROM t ORDER BY n NULLS LAST, 1 LIMIT 2
SELECT -id AS id FROM t ORDER BY id LIMIT 1
SELECT w, id FROM t ORDER BY ALL LIMIT 3
SELECT id FROM t ORDER BY arr, id LIMIT 3
SELECT DISTINCT g, flag FROM t ORDER BY g DESC, flag LIMIT 3
SELECT DISTINCT arr, st FROM t
SELECT DISTINCT g FROM t ORDER BY n
SELECT T.ID, `W`, t.`st`.X, n `my ``n` FROM T WHERE G = 'a';
SELECT id, CAST(n AS STRING), st.y, n + 1, upper(w), round(d), -k, n IS NULL, 'text', 1.50, arr[0] > 1 OR flag FROM t WHERE id = 1
SELECT * EXCEPT (ID, n) FROM (SELECT id, w, n FROM t)
SELECT a, b FROM (SELECT id, id FROM t) x(a, b)
SELECT id FROM t a JOIN t b ON a.id = b.k
SELECT * FROM (SELECT id, w FROM t) a FULL JOIN (SELECT k AS ID, n FROM t) b USING (id)
SELECT id, a.id AS a, b.id AS b FROM t a RIGHT JOIN (SELECT bigint(k) AS id FROM t) b USING (id)
SELECT * FROM (SELECT w, id FROM t) NATURAL LEFT JOIN (SELECT k AS id, g FROM t)
SELECT a.id, b.id AS b, c.id AS c FROM t a, t b LEFT JOIN t c ON c.num = b.n AND c.id <> b.id WHERE a.k = b.id
SELECT a.id, b.id AS v FROM t a JOIN t b ON a.g <=> b.g AND a.m > b.d
SELECT * FROM (SELECT id, k FROM t) a LEFT SEMI JOIN t b USING (k)
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.k = t.id AND u.w <> t.w)
SELECT id FROM t WHERE NOT EXISTS (SELECT * FROM (SELECT k AS other FROM t) WHERE other = id)
SELECT id FROM t WHERE id NOT IN (SELECT k FROM t WHERE k IS NOT NULL) OR num IN (SELECT big FROM t)
SELECT id, (SELECT max(n) FROM t u WHERE u.g = t.g) AS a, n - (SELECT avg(m) FROM t) AS b, (SELECT count(*) FROM t u WHERE u.k = t.id) AS c FROM t
SELECT id, m AS v FROM t UNION ALL SELECT k, n FROM t UNION ALL SELECT NULL, 0.001 FROM t WHERE id = 1
SELECT n FROM t INTERSECT SELECT bigint(k) FROM t
SELECT n FROM t EXCEPT ALL SELECT k FROM t
SELECT w FROM t MINUS SELECT 'apple' FROM t ORDER BY w DESC LIMIT 2
SELECT num AS v FROM t UNION SELECT n FROM t
WITH a(x) AS (SELECT k FROM t), B AS (SELECT x + 1 AS x FROM a) SELECT a.x, b.x AS y FROM a JOIN b ON a.x = b.x
SELECT id, name FROM t JOIN VALUES (1, 'one'), (2.0, NULL) AS names(k, name) USING (k)
SELECT id, col2 FROM t, (VALUES (1, array(1))) WHERE id = col1
SELECT * FROM (SELECT g, flag, n FROM t) PIVOT (sum(n) FOR g IN ('a', 'b'))
SELECT * FROM (SELECT g, k, n FROM t) PIVOT (count(*) AS c, avg(n + 1) AS a FOR k IN (2, 3 AS three, 99, NULL))
SELECT * FROM (SELECT g, flag, w FROM t) PIVOT (count(w), max(w) FOR flag IN (true, false))
SELECT p.a FROM (SELECT g, n FROM t) PIVOT (count(DISTINCT n) FOR g IN ('a', 'c')) AS p
SELECT * FROM (SELECT g, n FROM t) PIVOT (n FOR g IN ('a'))
refused: SELECT * FROM (SELECT g, flag, n FROM t) PIVOT (sum(n) FOR (g, flag) IN (('a', true)))
refused: SELECT id FROM t TABLESAMPLE (100 PERCENT)
refused: SELECT id FROM t DISTRIBUTE BY g
SELECT id, explode(arr) AS e, count(*) OVER () AS c, sum(n) OVER (PARTITION BY g) AS total FROM t
SELECT g, explode(collect_set(k)) AS e, count(*) OVER (PARTITION BY g) AS c FROM t GROUP BY g
SELECT id, 7d_avg, 2024_total, 1e3x FROM (SELECT id, n `7d_avg`, k AS 2024_total, 1L AS 1e3x FROM t)
1.5x
SELECT id, k IN (SELECT n FROM t) AS a, k NOT IN (SELECT n FROM t) AS b, n NOT IN (SELECT id FROM t) AS c FROM t
SELECT id, NOT (flag OR k IN (SELECT n FROM t)) AS a, (k IN (SELECT n FROM t)) IS NULL AS b FROM t
SELECT b, count(*) AS c, (max(n) > 1) IS NOT FALSE AS v FROM (SELECT n, flag IS TRUE AS b FROM t) GROUP BY b
