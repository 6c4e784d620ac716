struct(1Y, 1S, 1, 1L, 1.5F, 1.5D, 1.50, 1BD, 1e2, 10000000000, 12345678901234567890, -2147483648, 0.05, .5)
struct(n + big, n * d, m + n, m - 0.005, m * big, m / k, m / 3, m / 0.7, m % 2, m % 0.3, -m, +n, m + d, float(d) * n, float(d) + float(d), tinyint(k) + 1Y)
array(string(m * m * m * m), string(CAST(m AS DECIMAL(38,18)) * CAST(m AS DECIMAL(38,18))), string(CAST(m AS DECIMAL(38,10)) / 7), string(big / 3.0), string(CAST(m AS DECIMAL(38,18)) + 1), string(1.0 * n / k), string(CAST(m AS DECIMAL(38,18)) / CAST(k AS DECIMAL(38,18))))
struct(n div k, big DIV 7, m div 0.5, n div k + 1, n % k, d % 2, pmod(n, -k), pmod(d, 2), pmod(m, 3), mod(big, k), negative(d), positive(n))
struct(num * 2, num / 2, num + 1.5, num * d, -num, abs(num), NULL + 1, NULL * m, NULL + NULL)
n * 2147483647
big * big * big
m / n
d / n
n div n
d % 0
CAST(m AS DECIMAL(38,33)) * 1000000000000000000000000000000
tstr + 1
num + num
flag + 1
d div 2
struct(try_add(n, 2147483647), try_subtract(-n, 2147483647), try_multiply(big, big), try_divide(m, n), try_divide(d, 0), try_mod(k, n), try_mod(d, n), try_add(m, 1), try_add(d, 1))
SELECT id, n << 2 AS a, n >> 1 AS b, n >>> 28 AS c, big << 40 AS d, 1 + 1 << 2 AS e FROM t
struct(n & k, n | big, n ^ 5, ~n, shiftright(big, 70), shiftrightunsigned(big, 60), shiftleft(tinyint(k), 9), n & 3 | 8, bit_count(n), bit_count(big), bit_count(flag), bit_get(n, 1), getbit(big, 63))
struct(round(d, 2), round(d, -2), round(m), round(m, -1), round(m, 5), round(big, -3), round(n, 1), round(1.005D, 2), round(float(d), 1), round(num), bround(m, 1), bround(n * 5, -1), bround(d, 3), rint(d), round(double('NaN')))
struct(ceil(m), floor(m), ceiling(d), floor(d), ceil(n), ceil(m, 1), floor(d, 2), floor(n, -1), ceil(m, -2), floor(num))
round(2147483647, -1)
struct(abs(d), abs(m), abs(big), sign(n), signum(m), sqrt(n), cbrt(d), exp(d), expm1(k), pow(d, 0.5), power(n, -1), pow(0, 0), hypot(n, k), factorial(k), factorial(n), e(), pi())
array(sin(d), cos(d), tan(d), cot(k), csc(k), sec(d), asin(d), acos(d), atan(d), atan2(n, d), sinh(k), cosh(k), tanh(d), asinh(d), acosh(d), atanh(d), degrees(d), radians(n), cot(n))
array(ln(d), log10(n), log2(n), log1p(d), log(n), log(k, 8), log(2, n))
array(conv(num, 10, 2), conv(num, 16, -10), conv(n, 10, 16), conv(w, 36, 10), conv(num, 1, 2), conv('ffffffffffffffff', 16, -10))
array(width_bucket(d, 10, 0, 5), width_bucket(n, 0, 7, 7), width_bucket(d, 1, 1, 2), width_bucket(m, -1, 100, k))
array(format_number(m, 0), format_number(m, 1), format_number(big, 2), format_number(d, 3), format_number(d, -1), format_number(d, k), format_number(d, '#,###.##'), format_number(d, '000.0'), format_number(d, '#.00'), format_number(0.125D, 2), format_number(2.675D, 2))
array(to_char(m, '99,999.99'), to_char(m, 'S999.99'), to_char(m, '000.00MI'), to_char(n, '$999'), to_char(n, 'MI99'), to_char(m, '9.9'), to_varchar(n, '0,000'), to_char(d, '9999D9999S'), to_char(0.5, '99.99'), to_char(big, '999G999G999G999G999'))
struct(to_number('$1,234.5', '$9,999.99'), try_to_number(num, '999'), try_to_number(num, 'S9999'), try_to_number(dirty, '9.9'), try_to_number(num, '000'), try_to_number('12-', '99MI'), try_to_number('1234', '9,999'), try_to_number('12', '9,999'))
refused: to_char(n, '99PR')
struct(vector_inner_product(array(float(d), 2F), array(3F, 4F)), vector_l2_distance(array(float(d), 2F), array(3F, 4F)), vector_cosine_similarity(array(float(d), 0F), array(3F, 4F)), vector_norm(array(float(d), 2F)), vector_norm(array(float(d), 2F), 1F), vector_normalize(array(float(d), 0F)))
struct(bitmap_bit_position(big), bitmap_bucket_number(big), bitmap_count(binary(w)))
struct(try_cast(dirty AS INT), try_cast(dirty AS DECIMAL(3,0)), try_cast(big AS INT), try_cast(d AS TINYINT), try_cast(m AS DECIMAL(3,1)), try_cast(dirty AS BOOLEAN), try_cast(dirty AS DATE), try_cast(dirty AS FLOAT), try_cast(tags AS ARRAY<INT>))
struct(try_cast('+5' AS INT), try_cast('1e2' AS INT), try_cast('1e2' AS DECIMAL(5,1)), try_cast('1.5d' AS DOUBLE), try_cast('-inf' AS DOUBLE), try_cast('NaN' AS DOUBLE), try_cast(' Yes ' AS BOOLEAN), try_cast('on' AS BOOLEAN), try_cast('.5' AS DECIMAL(2,1)), try_cast('5.' AS DOUBLE), try_cast('1,000' AS DOUBLE), try_cast(double('NaN') AS INT), try_cast('\t1\n' AS BIGINT))
struct(CAST(d AS DECIMAL(10,3)), CAST(m AS DECIMAL(7,1)), CAST(m AS DOUBLE), CAST(m AS FLOAT), CAST(flag AS INT), CAST(flag AS DECIMAL(3,1)), CAST(flag AS DOUBLE), CAST(d AS BOOLEAN), CAST(m AS BOOLEAN), CAST(n AS DECIMAL), CAST(ts AS DOUBLE), CAST(ts AS DECIMAL(20,3)), CAST(m AS TIMESTAMP), CAST(d AS TIMESTAMP), CAST(ts AS INT), CAST(k AS VARCHAR(5)))
array(string(ts), string(arr), string(mp), string(st), string(items), string(float(d)), string(d * 1e7), string(d / 1e4), string(-0.0D), string(double('inf')), string(1e7D), string(0.001D), string(NULL))
struct(boolean(n), tinyint(k), smallint(n), int(d), bigint(m), float(num), double(num), decimal(d), binary(w), date(tstr), timestamp(dt), num::decimal(6,1), arr::array<bigint>)
CAST(st AS STRUCT<p: STRING, q: STRING>)
CAST(mp AS MAP<STRING, DOUBLE>)
CAST(items AS ARRAY<STRUCT<a:STRING,b:BIGINT>>)
CAST(big AS INT)
CAST(dt AS INT)
CAST(arr AS INT)
array(typeof(n), typeof(m), typeof(items), typeof(mp), typeof(NULL), typeof(ts), typeof(ts - ts2), typeof(INTERVAL 1 DAY))
array(n = big, m > d, m = 2.5, d = 2.5, num > 6.5, num < '5', dt < ts, ts > '2024-01-01', dt = '2024-02-29', flag = 'true', n <=> NULL, n <> 7, n != 7, NULL = NULL, equal_null(w, w), ! flag, n IS NOT DISTINCT FROM 7 AND flag)
array(arr = array(3, 1, 2), arr < array(5), arr = arr, st = st, st > struct(0, 'a'), (n, w) = (7, 'apple'), (n, w) IN ((7, 'apple'), (0, '')), arr <=> NULL, double('NaN') = double('NaN'), double('NaN') > d, -0.0D = 0.0D)
array(n IN (7, NULL), n NOT IN (7, 0), num IN (7, 42), w IN ('apple', g), m IN (2.5, 0), dt IN ('2024-01-31'), n NOT BETWEEN 0 AND 7, flag IS TRUE, flag IS NOT FALSE, flag IS UNKNOWN, flag OR NULL, NOT flag AND n > 0)
dirty = 12
flag = 1
mp = mp
struct(if(flag, n, d), if(flag, m, n), if(flag, num, n), if(flag, dt, ts), if(NULL, 1, 2), if(flag, arr, array(1L)), if(flag, st, NULL), if(flag, mp, map()), CASE WHEN n <> 0 THEN k / n END, CASE n WHEN 7 THEN 'x' WHEN '0' THEN 'y' ELSE w END)
struct(coalesce(NULL, m, 1), coalesce(arr, array()), coalesce(st, named_struct('x', 0, 'y', '')), nvl(n, 0L), nullif(n, 7), nullif(w, ''), nullifzero(m), zeroifnull(d), nanvl(sqrt(n), 0))
struct(greatest(n, k, NULL), greatest(m, n), least(w, g), greatest(dt, ts), least(d, double('NaN')), greatest(arr, array(4)))
isnull(assert_true(id > 0))
isnull(assert_true(n > 0, 'no'))
if(id > 0, n, raise_error('never'))
if(id > 1, n, raise_error('once'))
array(to_char(m, '$99999.99'), to_char(m, '99999.99S'), to_char(m, 'MI99999.99'), to_char(m, 'S00000.00'), to_char(n, '999'), to_char(n, '990'), to_char(n, '999.'), to_char(0.5, '.99'), to_char(n, 'S$999'))
