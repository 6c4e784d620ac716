array(get_json_object(js, '$'), get_json_object(js, '$.d'), get_json_object(js, "$['b']"), get_json_object(js, '$.c[1]'), get_json_object(js, 'a'), get_json_object(js, '$.' || g), get_json_object(js, '$.a.b'))
array(get_json_object('{"a":1.10,"b":[1e3, "\\u00e9"]} x', '$'), get_json_object("{'a':'it\"s'}", '$.a'), get_json_object('{"a":1, "b"', '$.a'), get_json_object('{"a":1,"a":2}', '$.a'), get_json_object('[{"a":"x"}]', '$[*].a'), get_json_object('[{"a":"x"},{"a":"y"},{}]', '$[*].a'), get_json_object('[null]', '$[0]'), get_json_object('[[1,2],[3]]', '$[*][*]'), get_json_object('[["a"]]', '$[0][*]'), get_json_object('[{"a":[1]},{"a":[2,3]}]', '$[*].a[*]'), get_json_object('{"a":12345678901234567890}', '$.a'), get_json_object('"s"', '$'))
struct(json_array_length(js), json_array_length('[1,[2,3]]'), json_object_keys('[]'), json_object_keys('{"b":1,"a":{"c":2}}'))
from_json(js, 'a STRING, b INT, c ARRAY<STRING>, d MAP<STRING, BOOLEAN>, A DOUBLE')
from_json(js, 'MAP<STRING, STRING>')
from_json(js, 'a DECIMAL(3,1), c ARRAY<DOUBLE>, d STRING, B STRING')
from_json('{"a":1.10,"b":{"x": 1.10},"c":[1,"x"],"d":{"x":"s","y":1},"e":"","f":[{"x":"s"},{"x":1}],"g":{"p":1,"q":"s"},"h":1.0,"i":3000000000,"j":"1"}', 'a STRING, b STRING, c ARRAY<INT>, d STRUCT<x:INT,y:INT>, e INT, f ARRAY<STRUCT<x:INT>>, g MAP<STRING,INT>, h INT, i INT, j INT')
from_json('{"a":"2024-03-10T07:30:15+02:00","b":1700000000,"c":"2024-03-10","d":"x","e":"YQ==","f":NaN,"g":"1.5","h":"true","i":"1.255"}', 'a TIMESTAMP, b TIMESTAMP, c DATE, d TIMESTAMP, e BINARY, f DOUBLE, g DOUBLE, h BOOLEAN, i DECIMAL(4,2)')
array(from_json('', 'a INT'), from_json('null', 'a INT'), from_json('[{"a":1}]', 'a INT'), from_json('5', 'a INT'), from_json('{"a":1, "b":', 'a INT'), from_json('{"a":1} x', 'a INT'), from_json("{'a':1,'a':2}", 'a INT'))
struct(from_json('[1,"x"]', 'ARRAY<INT>'), from_json('{"a":1}', 'ARRAY<STRUCT<a:INT>>'), from_json('[{"a":1},null]', 'array<struct<a:int>>'), from_json('{"t":"10/03/2024"}', 't TIMESTAMP', map('timestampFormat', 'dd/MM/yyyy')))
refused: from_json(js, 'a INT', map('allowComments', 'true'))
SELECT id, to_json(struct(*)) AS v FROM t
array(to_json(mp), to_json(items), to_json(st), to_json(map(1, ts)), to_json(struct(w, d), map('ignoreNullFields', 'false')), to_json(struct(ts), map('timestampFormat', 'yyyy/MM')), to_json(array(d * 1e10, double('NaN'))), to_json(struct(binary(w) AS b, 0.0000000001 AS tiny, float(d) AS f, NULL AS nothing)), to_json(map('k', st)))
to_json(w)
SELECT id, json_tuple(js, 'c', 'd', 'zz') FROM t
SELECT id, j.a, j.b FROM t LATERAL VIEW json_tuple(js, 'a', 'b') j AS a, b
array(from_csv(csv, 'a INT, b STRING, c DOUBLE, d INT'), from_csv(' 1, a ,"",2.0', 'a INT, b STRING, c DOUBLE, d INT'), from_csv('1,"a,\\"b",3', 'a INT, b STRING, c DOUBLE, d INT'), from_csv('1;x', 'a INT, b STRING, c DOUBLE, d INT', map('sep', ';')))
array(to_csv(struct(s, n, d, m, flag, ts, dt, csv, js)), to_csv(st, map('sep', '|')))
struct(array(), array(n, d), array(w, NULL), array(arr, array()), array(m, 1), array(st), array_repeat(arr, 2), array_repeat(n, -1), array_repeat(w, NULL)) IS NULL
struct(array(n, d), array(w, NULL), array(arr, array()), array(m, 1), array(st), array_repeat(arr, 2), array_repeat(n, -1), array_repeat(w, NULL), size(mp), cardinality(array(arr, arr)), size(NULL))
struct(get(arr, -1), get(tags, 5), try_element_at(arr, -1), try_element_at(arr, 9), try_element_at(items, 1).sku, get(items, 0)['qty'], array(array(1, 2))[0][1], try_element_at(mp, 'b'), mp.a, mp[g], st['x'], items['sku'])
SELECT id, element_at(arr, -1) AS a, element_at(arr, 2) AS b, items[0].sku AS c, t.items[0].qty AS d, t.st.x FROM t WHERE size(arr) > 1
arr[0]
element_at(arr, 0)
element_at(arr, 3)
array(array_join(tags, '-'), array_join(tags, '', '?'), array_join(arr, ','), array_max(tags), array_min(tags))
array(array_append(arr, n), array_prepend(arr, NULL), concat(arr, arr), flatten(array(arr, array(1))), flatten(array(arr, NULL)), slice(arr, -2, 5), slice(arr, 9, 1), slice(arr, -9, 2), slice(arr, 2, 0), array_insert(arr, 2, 0), array_insert(arr, -1, 0), array_insert(arr, 6, 0), array_insert(arr, -6, 0), sort_array(shuffle(arr)))
array(sort_array(arr), sort_array(arr, false), array_intersect(arr, array(5, NULL, 2)), array_except(arr, array(NULL, 2)), array_union(arr, array(NULL, 1)), array_remove(arr, NULL), array_remove(arr, 2))
struct(sort_array(items, false), array_max(items), array_distinct(array(st, st)), array_sort(tags), sort_array(array(d, double('NaN'), NULL, -1)), array_distinct(array(0.0D, d)))
array(array_contains(arr, 5), array_contains(arr, 9), array_contains(tags, g), array_contains(arr, 2.0), arrays_overlap(arr, array(NULL)), arrays_overlap(arr, array(5)), arrays_overlap(arr, array()), array_contains(items, named_struct('sku', 'A', 'qty', 2)))
array(array_position(arr, 5), array_position(tags, g), array_position(arr, n))
arrays_zip(arr, tags, array(1))
struct(sequence(k, 1), sequence(0, big % 5), sequence(1, 10, k), sequence(dt, dt + 2), sequence(dt, dt + 70, INTERVAL 1 MONTH), sequence(ts, ts + INTERVAL 1 HOUR, INTERVAL 25 MINUTES), sequence(dt, dt - 14, INTERVAL -1 WEEK))
sequence(1, n, 1)
struct(map_keys(mp), map_from_entries(map_entries(mp)), map_from_entries(array(struct('a', n), NULL)), map('a', n, 'b', d), map_entries(map(id, w)), map(id, w)[1], map('k', arr), map_contains_key(mp, g), map_concat(mp, map('y', 1.5)), size(map()), str_to_map(w), str_to_map('a:1,b,c:2:3'), str_to_map('a=1|b=2', '\\|', '='))
map(g, 1)
map('a', 1, 'a', 2)
map_concat(mp, mp)
map_from_arrays(array('a', 'b'), arr)
struct(struct(n + 1, W, st.x, n AS renamed, 1), (n, w), named_struct('a', st).a.y, st IS NULL, struct(st.*))
struct(transform(arr, (x, i) -> x * i), filter(arr, (x, i) -> i > 0), filter(items, x -> x.qty > k), transform(tags, x -> upper(x) || w), transform(arr, x -> transform(arr, y -> x - y)), transform(arr, x -> 1), transform(arr, n -> n + k), transform(items, x -> struct(x.sku, x.qty * m AS total)), filter(arr, x -> x IS NULL), transform(arr, x -> if(x > 2, 'big', NULL)))
array(exists(arr, x -> x IS NULL), exists(arr, x -> x > 9), forall(arr, x -> x > 9), forall(tags, x -> x IN ('x', 'y')), exists(items, x -> exists(tags, y -> y = lower(x.sku))))
struct(aggregate(arr, 0, (total, x) -> total + x), aggregate(items, 0D, (total, x) -> total + coalesce(x.qty, 0) * d, total -> total / 2), reduce(tags, '', (total, x) -> concat_ws('/', total, x)), aggregate(arr, named_struct('s', 0, 'c', 0), (a, x) -> named_struct('s', a.s + x, 'c', a.c + 1), a -> a.c), aggregate(arr, k, (a, x) -> a * 2))
aggregate(arr, 0, (total, x) -> total + 0.5)
struct(zip_with(arr, tags, (x, y) -> concat(x, y)), transform_keys(mp, (key, x) -> upper(key)), transform_values(mp, (key, x) -> key || x), map_zip_with(mp, map('a', 5, 'n', 6), (key, x, y) -> coalesce(x, 0) + y))
transform(arr, x -> 10 / (x - 2))
array_sort(arr, (a, b) -> 0)
array_sort(arr, (a, b) -> CASE WHEN a < b THEN 1 WHEN a > b THEN -1 WHEN a IS NULL AND b IS NOT NULL THEN 1 WHEN b IS NULL AND a IS NOT NULL THEN -1 ELSE 0 END)
array(array_sort(split(s, ''), (a, b) -> octet_length(b) - octet_length(a)), array_sort(array('bb', 'a', 'cc', 'd', 'ee'), (a, b) -> if(length(a) > length(b), 1, -1)))
array_sort(sequence(1, 70), (a, b) -> a * id % 7 - b * id % 7)
array_sort(array(1, n), (a, b) -> a - b)
array_sort(arr, (a, b) -> a < b)
SELECT id, explode_outer(arr) FROM t
SELECT id, explode_outer(mp) AS (a, b) FROM t
SELECT id, posexplode_outer(tags) AS (i, tag) FROM t
SELECT id, posexplode(mp) FROM t
SELECT id, inline(items) FROM t
SELECT id, inline_outer(items) FROM t
SELECT id, explode(arr) AS a, explode(tags) AS b FROM t
SELECT id, stack(2, 'n', n, 'k', k) AS (name, x) FROM t
SELECT stack(2, id, w, n) FROM t
SELECT id, e.x, tag FROM t LATERAL VIEW OUTER explode(arr) e AS x LATERAL VIEW explode(tags) f AS tag WHERE x IS NULL OR x > 2
SELECT id, e.* FROM t LATERAL VIEW inline(items) e
SELECT item.sku, sum(item.qty) AS v FROM t LATERAL VIEW explode(items) e AS item GROUP BY item.sku
SELECT id, x FROM t, LATERAL explode(arr) AS e(x)
SELECT t.id, r.id AS v FROM t CROSS JOIN (SELECT * FROM range(1, 6, 2)) r WHERE t.id < 3
SELECT g, explode(array(min(n), max(n))) AS v FROM t GROUP BY g
explode(arr) + 1
from_json(js, 'a INT, _corrupt_record STRING, b INT, d STRUCT<e: BOOLEAN>', map('mode', 'PERMISSIVE'))
array(from_json(js, 'a INT, _corrupt_record STRING')._corrupt_record, from_json(dirty, '_corrupt_record STRING')._corrupt_record)
from_json('{"a": 1, "_corrupt_record": "x"}', 'a INT, _corrupt_record STRING')
from_json(js, 'a INT, _corrupt_record INT')
refused: from_csv(csv, 'a INT, _corrupt_record STRING')
to_json(struct(map('a', n)['a'], map(1, n)[1], array(named_struct('_1', n))[0]._1))
SELECT id, map('a', n)['a'], named_struct('_e', 'é._y')._e AS v FROM t
SELECT id, map(id, w) AS a, map(date'2024-01-02', n) AS b FROM t
filter(arr, (x, i) -> i = 0 OR x <> arr[i - 1])
array(filter(array(0, n), x -> x <> 0 AND 10 / x > 1), filter(array(0, n), x -> CASE WHEN x = 0 THEN false ELSE 10 / x > 1 END))
filter(array('x', num, dirty), x -> x IS NOT NULL AND x RLIKE '^[0-9]+$' AND int(x) > 0)
transform(array(0, n), x -> array(if(x = 0, true, 10 / x > 1), coalesce(nullif(x = 0, false), 10 / x > 1), NOT (x = 0 OR 10 / x > 1)))
transform(array(true, false, NULL), x -> array(x AND flag, x OR flag, flag AND x, flag OR x))
