-- Flink has no plan for q6. After a query's name stands the key of its upsert sink, if its result changes.

-- q0
SELECT auction, bidder, price, date_time, extra FROM bid
-- q1
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid
-- q2
SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0
-- q3
SELECT name, city, state, a.id FROM auction a JOIN person p ON seller = p.id
WHERE category = 10 AND state IN ('OR', 'ID', 'CA')
-- q4 category
SELECT category, AVG(CAST(`final` AS DOUBLE)) AS mean FROM (
  SELECT category, MAX(price) AS `final` FROM auction a JOIN bid b ON a.id = b.auction
  WHERE b.date_time BETWEEN a.date_time AND expires GROUP BY a.id, category)
GROUP BY category
-- q5
WITH counts AS (
  SELECT window_start, window_end, auction, COUNT(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(event_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, auction)
SELECT c.window_end AS ends, auction, bids FROM counts c
JOIN (SELECT window_start, window_end, MAX(bids) AS most FROM counts GROUP BY window_start, window_end) m
ON c.window_start = m.window_start AND c.window_end = m.window_end AND bids >= most
-- q7
WITH windowed AS (SELECT * FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(event_time), INTERVAL '10' SECOND)))
SELECT auction, price, bidder, date_time, extra FROM windowed b
JOIN (SELECT window_start, window_end, MAX(price) AS most FROM windowed GROUP BY window_start, window_end) m
ON b.window_start = m.window_start AND b.window_end = m.window_end AND price = most
-- q8
SELECT id, name, p.window_start AS starts FROM (
  SELECT id, name, window_start, window_end FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(event_time), INTERVAL '10' SECOND))
  GROUP BY id, name, window_start, window_end) p
JOIN (
  SELECT seller, window_start, window_end FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(event_time), INTERVAL '10' SECOND))
  GROUP BY seller, window_start, window_end) a
ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end
-- q9 id
SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra, auction, bidder, price,
  bid_time, bid_extra FROM (
  SELECT a.*, auction, bidder, price, b.date_time AS bid_time, b.extra AS bid_extra,
    ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY price DESC, b.date_time) AS place
  FROM auction a JOIN bid b ON a.id = b.auction WHERE b.date_time BETWEEN a.date_time AND expires)
WHERE place <= 1
-- q10
SELECT auction, bidder, price, date_time, extra, DATE_FORMAT(date_time, 'yyyy-MM-dd') AS dt, DATE_FORMAT(date_time, 'HH:mm') AS hm
FROM bid
-- q11
SELECT bidder, COUNT(*) AS bids, SESSION_START(event_time, INTERVAL '10' SECOND) AS starts,
  SESSION_END(event_time, INTERVAL '10' SECOND) AS ends
FROM bid GROUP BY bidder, SESSION(event_time, INTERVAL '10' SECOND)
-- q12
WITH arrived AS (SELECT bidder, PROCTIME() AS arrival FROM bid)
SELECT bidder, COUNT(*) AS bid_count, window_start AS starts, window_end AS ends
FROM TABLE(TUMBLE(TABLE arrived, DESCRIPTOR(arrival), INTERVAL '10' SECOND)) GROUP BY bidder, window_start, window_end
-- q13
SELECT auction, bidder, price, date_time, label_of(MOD(auction, 10000)) AS label FROM bid
-- q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day' WHEN HOUR(date_time) BETWEEN 7 AND 19 THEN 'other' ELSE 'night' END AS part,
  date_time, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS letters
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
-- q15 dt
SELECT DATE_FORMAT(date_time, 'yyyy-MM-dd') AS dt, {ranks}, {distinct} FROM bid GROUP BY DATE_FORMAT(date_time, 'yyyy-MM-dd')
-- q16 channel dt
SELECT channel, DATE_FORMAT(date_time, 'yyyy-MM-dd') AS dt, MAX(DATE_FORMAT(date_time, 'HH:mm')) AS hm, {ranks}, {distinct}
FROM bid GROUP BY channel, DATE_FORMAT(date_time, 'yyyy-MM-dd')
-- q17 auction dt
SELECT auction, DATE_FORMAT(date_time, 'yyyy-MM-dd') AS dt, {ranks}, MIN(price) AS lowest, MAX(price) AS highest,
  AVG(CAST(price AS DOUBLE)) AS mean, SUM(price) AS total
FROM bid GROUP BY auction, DATE_FORMAT(date_time, 'yyyy-MM-dd')
-- q18 auction bidder
SELECT auction, bidder, price, channel, url, date_time, extra FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY event_time DESC) AS place FROM bid)
WHERE place <= 1
-- q19 auction place
SELECT auction, bidder, price, channel, url, date_time, extra, place FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid)
WHERE place <= 10
-- q20
SELECT auction, bidder, price, channel, url, b.date_time, b.extra, item_name, description, initial_bid, reserve,
  a.date_time AS auction_time, expires, seller, category, a.extra AS auction_extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10
-- q21
SELECT auction, bidder, price, channel, CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
  WHEN 'baidu' THEN '3' ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
FROM bid WHERE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) IS NOT NULL OR LOWER(channel) IN ('apple', 'google', 'facebook', 'baidu')
-- q22
SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS dir1, SPLIT_INDEX(url, '/', 4) AS dir2,
  SPLIT_INDEX(url, '/', 5) AS dir3
FROM bid
-- q23
SELECT bidder, price, channel, url, b.extra AS bid_extra, name, city, state, a.id AS auction_id, item_name, category
FROM bid b JOIN person p ON p.id = bidder JOIN auction a ON seller = bidder
