-- The answers. An engine's rows are compared in these columns alone, which leaves out what a tie may change.

-- q0
SELECT auction, bidder, price, date_time, extra FROM bid
-- q1
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid
-- q2
SELECT auction, price FROM bid WHERE auction % 123 = 0
-- q3
SELECT name, city, state, a.id FROM auction a JOIN person p ON seller = p.id
WHERE category = 10 AND state IN ('OR', 'ID', 'CA')
-- q4
SELECT category, CAST(sum(final) AS DOUBLE) / count(*) AS mean FROM (
  SELECT category, max(price) AS final FROM auction a JOIN bid b ON a.id = b.auction
  WHERE b.date_time BETWEEN a.date_time AND expires GROUP BY a.id, category)
GROUP BY category
-- q5
SELECT ends, auction, count(*) AS bids FROM (
  SELECT auction, time_bucket(INTERVAL 2 SECOND, date_time) + to_seconds(2 * later) AS ends
  FROM bid, range(1, 6) AS steps (later))
GROUP BY ends, auction QUALIFY count(*) = max(count(*)) OVER (PARTITION BY ends)
-- q7
SELECT auction, price, bidder, date_time, extra FROM bid
QUALIFY price = max(price) OVER (PARTITION BY time_bucket(INTERVAL 10 SECOND, date_time))
-- q8
SELECT DISTINCT p.id, name, time_bucket(INTERVAL 10 SECOND, p.date_time) AS starts FROM person p JOIN auction a
ON p.id = seller AND time_bucket(INTERVAL 10 SECOND, p.date_time) = time_bucket(INTERVAL 10 SECOND, a.date_time)
-- q9
SELECT a.*, auction, bidder, price, b.date_time AS bid_time, b.extra AS bid_extra FROM auction a JOIN bid b
ON a.id = b.auction WHERE b.date_time BETWEEN a.date_time AND expires
QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY price DESC, b.date_time) = 1
-- q10
SELECT auction, bidder, price, date_time, extra, strftime(date_time, '%Y-%m-%d') AS dt, strftime(date_time, '%H:%M') AS hm
FROM bid
-- q11
SELECT bidder, count(*) AS bids, min(date_time) AS starts, max(date_time) + INTERVAL 10 SECOND AS ends FROM (
  SELECT *, count(*) FILTER (WHERE pause > INTERVAL 10 SECOND) OVER (PARTITION BY bidder ORDER BY date_time) AS session FROM (
    SELECT bidder, date_time, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS pause FROM bid))
GROUP BY bidder, session
-- q12
SELECT bidder, count(*) AS bid_count FROM bid GROUP BY bidder
-- q13
SELECT auction, bidder, price, date_time, 'label-' || auction % 10000 AS label FROM bid
-- q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'day' WHEN hour(date_time) BETWEEN 7 AND 19 THEN 'other' ELSE 'night' END AS part,
  date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS letters
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
-- q15
SELECT strftime(date_time, '%Y-%m-%d') AS dt, {ranks}, {distinct} FROM bid GROUP BY dt
-- q16
SELECT channel, strftime(date_time, '%Y-%m-%d') AS dt, max(strftime(date_time, '%H:%M')) AS hm, {ranks}, {distinct}
FROM bid GROUP BY channel, dt
-- q17
SELECT auction, strftime(date_time, '%Y-%m-%d') AS dt, {ranks}, min(price) AS lowest, max(price) AS highest,
  CAST(sum(price) AS DOUBLE) / count(*) AS mean, CAST(sum(price) AS BIGINT) AS total
FROM bid GROUP BY auction, dt
-- q18
SELECT auction, bidder, max(date_time) AS date_time FROM bid GROUP BY auction, bidder
-- q19
SELECT auction, price, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid QUALIFY place <= 10
-- q20
SELECT b.*, item_name, description, initial_bid, reserve, a.date_time AS auction_time, expires, seller, category,
  a.extra AS auction_extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10
-- q21
SELECT auction, bidder, price, channel, CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
  WHEN 'baidu' THEN '3' ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
FROM bid WHERE url LIKE '%&channel_id=%' OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')
-- q22
SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2,
  split_part(url, '/', 6) AS dir3
FROM bid
-- q23
SELECT bidder, price, channel, url, b.extra AS bid_extra, name, city, state, a.id AS auction_id, item_name, category
FROM bid b JOIN person p ON p.id = bidder JOIN auction a ON seller = bidder
