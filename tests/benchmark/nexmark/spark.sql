-- The queries that Structured Streaming has a plan for. One with a key after its name runs in update mode.

-- q0
SELECT auction, bidder, price, date_time, extra FROM bid
-- q1
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid
-- q2
SELECT auction, price FROM bid WHERE auction % 123 = 0
-- q3
SELECT name, city, state, a.id FROM auction a JOIN person p ON seller = p.id
WHERE category = 10 AND state IN ('OR', 'ID', 'CA')
-- q8
SELECT id, name, p.window.start AS starts
FROM (SELECT id, name, window FROM timed_person GROUP BY id, name, window(event_time, '10 seconds')) p
JOIN (SELECT seller, window FROM timed_auction GROUP BY seller, window(event_time, '10 seconds')) a
ON id = seller AND p.window = a.window
-- q10
SELECT auction, bidder, price, date_time, extra, date_format(date_time, 'yyyy-MM-dd') AS dt, date_format(date_time, 'HH:mm') AS hm
FROM bid
-- q11
SELECT bidder, count(*) AS bids, session_window.start AS starts, session_window.end AS ends
FROM timed_bid GROUP BY bidder, session_window(event_time, '10 seconds')
-- q12 bidder starts
SELECT bidder, count(*) AS bid_count, window.start AS starts, window.end AS ends
FROM (SELECT bidder, current_timestamp() AS arrival FROM bid) GROUP BY bidder, window(arrival, '10 seconds')
-- q13
SELECT auction, bidder, price, date_time, label FROM bid JOIN side ON auction % 10000 = key
-- q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'day' WHEN hour(date_time) BETWEEN 7 AND 19 THEN 'other' ELSE 'night' END AS part,
  date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS letters
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
-- q17 auction dt
SELECT auction, date_format(date_time, 'yyyy-MM-dd') AS dt, {ranks}, min(price) AS lowest, max(price) AS highest,
  avg(price) AS mean, sum(price) AS total
FROM bid GROUP BY 1, 2
-- q18 auction bidder
SELECT last.* FROM (
  SELECT max_by(struct(auction, bidder, price, channel, url, date_time, extra), date_time) AS last FROM bid GROUP BY auction, bidder)
-- q20
SELECT auction, bidder, price, channel, url, b.date_time, b.extra, item_name, description, initial_bid, reserve,
  a.date_time AS auction_time, expires, seller, category, a.extra AS auction_extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10
-- q21
SELECT auction, bidder, price, channel, CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
  WHEN 'baidu' THEN '3' ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
FROM bid WHERE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) <> '' OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')
-- q22
SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2,
  split_part(url, '/', 6) AS dir3
FROM bid
-- q23
SELECT bidder, price, channel, url, b.extra AS bid_extra, name, city, state, a.id AS auction_id, item_name, category
FROM bid b JOIN person p ON p.id = bidder JOIN auction a ON seller = bidder
