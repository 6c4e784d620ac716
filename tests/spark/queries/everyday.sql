-- What streaming jobs have most often.
lower(s)
length(s)
trim(s)
ltrim(s)
trim(BOTH 'a' FROM w)
ltrim('0', num)
concat(w, '-', n)
w || '-' || g
concat_ws(',', tags)
substring(s, 1, 5)
substring(s, -3)
substr(s, 0, 3)
right(s, 3)
lpad(num, 5, '0')
lpad(n, 4, '0')
replace(s, 'o', '0')
translate(s, 'lo', '01')
reverse(s)
initcap(s)
instr(s, 'o')
position('o' IN s)
substring_index(csv, ',', 2)
split_part(csv, ',', 2)
split(csv, ',')
split(csv, ',')[0]
SELECT id, split(csv, ',')[1] AS v FROM t WHERE id <> 3
endswith(s, 'ld')
contains(s, 'or')
s LIKE 'user\_%'
w ILIKE 'b%'
format_string('%s:%05d', w, n)
format_number(d, 2)
levenshtein(w, 'apply')
overlay(s PLACING '**' FROM 2 FOR 2)
CAST(unbase64('aMOp') AS STRING)
hex(w)
mask(s)
find_in_set('c', csv)
s RLIKE '^[A-Z]'
s RLIKE '\\d+'
regexp_like(s, '(?i)wor')
regexp_like(s, '\\d+')
regexp_extract(s, '([0-9]+)')
regexp_extract(s, '[a-z]+', 0)
regexp_replace(s, 'o', '0')
regexp_replace(s, '\\s+', ' ')
regexp_replace(s, '^([A-Za-z]+) ([A-Za-z]+)$', '$2 $1')
regexp_count(s, 'o')
regexp_instr(s, '[0-9]+')
split(s, '\\s+')
s RLIKE 'Hello(?= )'
s RLIKE '^\\w+ '
month(ts)
day(ts)
hour(ts)
minute(ts)
dayofweek(dt)
weekday(dt)
weekofyear(dt)
quarter(dt)
extract(DOW FROM dt)
extract(SECOND FROM ts)
to_date(ts)
to_date(tstr)
date(ts)
to_timestamp(tstr)
to_timestamp('2024-03-10T07:30:15+02:00')
to_timestamp('2024-03-10T07:30:15.123Z', "yyyy-MM-dd'T'HH:mm:ss.SSSX")
try_to_timestamp(dirty)
date_format(ts, 'yyyy-MM-dd')
date_format(ts, 'yyyy-MM-dd HH:mm:ss.SSS')
date_format(dt, 'EEE, d MMM yy')
date_format(tstr, 'HH:mm')
unix_timestamp(ts)
unix_timestamp(tstr, 'yyyy-MM-dd HH:mm:ss')
unix_timestamp(ts2) - unix_timestamp(ts)
from_unixtime(ms / 1000, 'yyyy-MM-dd HH')
timestamp_millis(ms)
unix_millis(ts)
date_trunc('hour', ts)
date_trunc('MM', ts)
trunc(dt, 'month')
date_sub(dt, 7)
dt + 1
datediff(ts2, ts)
months_between(ts2, ts)
next_day(dt, 'MON')
ts + INTERVAL 1 HOUR
ts + INTERVAL '1 day'
dt + INTERVAL 1 MONTH
timestampadd(HOUR, 2, ts)
ts2 > ts + INTERVAL 10 MINUTES
dt BETWEEN DATE '2024-01-01' AND DATE '2024-06-30'
make_date(2024, k, 15)
from_utc_timestamp(ts, 'America/New_York')
to_utc_timestamp(ts, 'Asia/Kolkata')
current_timestamp() > ts - INTERVAL 100 YEARS
refused: SELECT window.start AS start, count(*) AS v FROM t GROUP BY window(ts, '1 hour')
get_json_object(js, '$.b')
get_json_object(js, '$.c')
get_json_object(js, '$.c[*]')
get_json_object(js, '$.d.e')
CAST(get_json_object(js, '$.a') AS INT) + 1
get_json_object(js, '$.a') > 2
from_json(js, 'a INT, b STRING').a
from_json(js, 'STRUCT<c: ARRAY<INT>, d: STRUCT<e: BOOLEAN>>')
from_json('[1,2]', 'ARRAY<INT>')
SELECT id, j.* FROM (SELECT id, from_json(js, 'a INT, b STRING') AS j FROM t)
to_json(struct(id, w))
to_json(named_struct('id', id, 'at', ts))
to_json(arr)
SELECT id, json_tuple(js, 'a', 'b') AS (a, b) FROM t
json_array_length(get_json_object(js, '$.c'))
json_object_keys(js)
from_csv(csv, 'p STRING, q STRING')
array(n, k)
cardinality(arr)
array_size(arr)
get(arr, 1)
try_element_at(arr, 1)
SELECT id, arr[1] AS v FROM t WHERE id <> 3
array_contains(arr, 2)
array_distinct(arr)
array_sort(arr)
array_max(arr)
array_min(arr)
array_position(arr, 2)
array_remove(arr, 5)
array_compact(arr)
array_union(arr, arr)
array_except(tags, split('x,z', ','))
arrays_overlap(tags, split('x,z', ','))
slice(arr, 1, 2)
reverse(arr)
sequence(1, k)
array_repeat(w, 2)
mp['a']
element_at(mp, 'a')
map_values(mp)
map_entries(mp)
map_contains_key(mp, 'a')
map('k', n)
map_concat(mp, map('new', 0))
SELECT id, map_from_arrays(map_keys(mp), map_values(mp)) AS v FROM t WHERE id <> 5
str_to_map('a=1&b=2', '&', '=')
st.x
SELECT id, st.* FROM t
struct(n, w)
named_struct('p', n, 'q', w)
items.sku
transform(arr, x -> x * 2)
transform(arr, x -> x + n)
transform(items, x -> x.sku)
filter(arr, x -> x > 2)
exists(arr, x -> x > 4)
forall(arr, x -> x > 0)
zip_with(arr, arr, (x, y) -> x + y)
map_filter(mp, (key, value) -> value > 1)
explode(arr)
SELECT id, explode(split(csv, ',')) FROM t
SELECT id, posexplode(arr) FROM t
SELECT id, explode(mp) FROM t
SELECT id, item.sku AS v FROM (SELECT id, explode(items) AS item FROM t)
SELECT id, tag FROM t LATERAL VIEW explode(tags) e AS tag
SELECT id, p, x FROM t LATERAL VIEW posexplode(arr) e AS p, x
SELECT id, key, value FROM t LATERAL VIEW explode(mp) e AS key, value
CAST(num AS INT)
CAST(num AS LONG)
CAST(d AS INT)
CAST(m AS INT)
CAST(n AS STRING)
CAST(d AS STRING)
CAST(CAST(big AS DOUBLE) AS STRING)
CAST(m AS STRING)
CAST(n AS BOOLEAN)
CAST(flag AS STRING)
CAST(ts AS DATE)
CAST(ts AS BIGINT)
CAST(dt AS STRING)
CAST(dt AS TIMESTAMP)
CAST(ms / 1000 AS TIMESTAMP)
CAST(n AS TIMESTAMP)
CAST(arr AS ARRAY<STRING>)
CAST(CAST(s AS BINARY) AS STRING)
try_cast(dirty AS DOUBLE)
num::int
string(n)
num + 1
num = 7
n + k
n / k
n DIV k
mod(n, k)
pmod(n, k)
-n
abs(n)
0.1 + 0.2 = 0.3
round(d)
round(m, 1)
round(n, -1)
round(100.0 * n / k, 1)
bround(d)
ceil(d)
floor(n / k)
m * n
m * m
m * 1.19
pow(k, 2)
sqrt(k)
exp(k)
ln(n)
log(k)
log(2, k)
sign(d)
least(n, k)
try_divide(k, n)
n ^ k
shiftleft(k, 2)
width_bucket(d, 0, 10, 5)
isnan(d)
sha1(s)
sha2(s, 256)
hash(s)
hash(n, w)
length(uuid())
parse_url(url, 'HOST')
parse_url(url, 'QUERY', 'q')
url_decode(url)
CASE WHEN n > 0 THEN 'pos' WHEN n < 0 THEN 'neg' ELSE 'zero' END
CASE g WHEN 'a' THEN 1 END
coalesce(w, 'none')
coalesce(n, d, 0)
ifnull(w, '')
nvl2(w, 1, 0)
isnull(w)
isnotnull(w)
n IS DISTINCT FROM 7
n IN (7, 100)
n BETWEEN 0 AND 10
flag AND n > 0
n == 7
w = "apple"
concat_ws('\t', g, w)
replace(js, '\"', '')
SELECT g, count(n) AS v FROM t GROUP BY g
SELECT g, count(DISTINCT w) AS v FROM t GROUP BY g
SELECT g, count_if(n > 0) AS v FROM t GROUP BY g
SELECT g, count(*) FILTER (WHERE flag) AS v FROM t GROUP BY g
SELECT g, sum(m) AS v FROM t GROUP BY g
SELECT g, sum(CASE WHEN flag THEN 1 ELSE 0 END) / count(*) AS v FROM t GROUP BY g
SELECT g, avg(m) AS v FROM t GROUP BY g
SELECT g, mean(d) AS v FROM t GROUP BY g
SELECT g, max(ts) AS v FROM t GROUP BY g
SELECT g, max_by(w, d) AS v FROM t GROUP BY g
SELECT g, max(struct(ts, w)).w AS v FROM t GROUP BY g
SELECT g, first(w) AS v FROM t GROUP BY g
SELECT g, any_value(g) AS v FROM t GROUP BY g
SELECT g, collect_list(n) AS v FROM t GROUP BY g
SELECT g, array_agg(w) AS v FROM t GROUP BY g
SELECT g, concat_ws(',', collect_list(w)) AS v FROM t GROUP BY g
SELECT g, approx_count_distinct(w) AS v FROM t GROUP BY g
SELECT g, percentile(d, 0.5) AS v FROM t GROUP BY g
SELECT g, percentile_approx(d, 0.95) AS v FROM t GROUP BY g
SELECT g, approx_percentile(n, 0.5) AS v FROM t GROUP BY g
SELECT g, median(k) AS v FROM t GROUP BY g
SELECT g, mode(g) AS v FROM t GROUP BY g
SELECT g, stddev_pop(d) AS v FROM t GROUP BY g
SELECT g, variance(n) AS v FROM t GROUP BY g
SELECT g, corr(n, d) AS v FROM t GROUP BY g
SELECT g, bool_and(flag) AS v FROM t GROUP BY g
SELECT g, bit_or(k) AS v FROM t GROUP BY g
row_number() OVER (PARTITION BY g ORDER BY ts DESC)
rank() OVER (PARTITION BY g ORDER BY n)
dense_rank() OVER (ORDER BY n DESC)
percent_rank() OVER (PARTITION BY g ORDER BY id)
lag(n) OVER (PARTITION BY g ORDER BY ts)
sum(n) OVER (PARTITION BY g ORDER BY id)
avg(d) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)
first_value(w) OVER (PARTITION BY g ORDER BY ts)
last_value(n) IGNORE NULLS OVER (ORDER BY id)
count(*) OVER (ORDER BY ts RANGE BETWEEN INTERVAL 30 DAYS PRECEDING AND CURRENT ROW)
SELECT ID AS id, W AS v FROM t
SELECT id, n + 1 AS p, p * 2 AS v FROM t
SELECT * EXCEPT (w) FROM (SELECT id, w, n FROM t)
SELECT upper(g) AS u, count(*) AS v FROM t GROUP BY u
SELECT g, count(*) AS v FROM t GROUP BY 1 HAVING v > 1
SELECT g, sum(n) AS v FROM t GROUP BY ROLLUP (g)
SELECT g, flag, sum(n) AS v FROM t GROUP BY g, flag WITH CUBE
SELECT id FROM t ORDER BY d LIMIT 2
WITH p AS (SELECT * FROM t WHERE n > 0) SELECT count(*) AS v FROM p
SELECT id FROM t WHERE k IN (SELECT n FROM t)
SELECT a.id FROM t a LEFT ANTI JOIN t b ON a.k = b.n
SELECT /*+ BROADCAST(b) */ a.id, b.id AS v FROM t a JOIN t b USING (w)
SELECT n AS v FROM t UNION SELECT k FROM t
CAST(dirty AS INT)
CAST(dirty AS DOUBLE)
to_date(w, 'yyyy-MM-dd')
k / n
k % n
size(arr)
