# A job has the shared steps, and one query as its step `result`. Without a `key`, a changing result is written with `_diff`.
schema: >-
  event_type INT,
  person STRUCT<id: BIGINT, name: STRING, email: STRING, credit_card: STRING, city: STRING, state: STRING,
    date_time: TIMESTAMP, extra: STRING>,
  auction STRUCT<id: BIGINT, item_name: STRING, description: STRING, initial_bid: BIGINT, reserve: BIGINT,
    date_time: TIMESTAMP, expires: TIMESTAMP, seller: BIGINT, category: BIGINT, extra: STRING>,
  bid STRUCT<auction: BIGINT, bidder: BIGINT, price: BIGINT, channel: STRING, url: STRING, date_time: TIMESTAMP, extra: STRING>

shared:
  - name: person
    sql: >
      SELECT person.id AS id, person.name AS name, person.city AS city, person.state AS state,
        coalesce(person.date_time, auction.date_time, bid.date_time) AS event_time
      FROM events WHERE event_type = 0
  - name: auction
    sql: >
      SELECT auction.id AS id, auction.item_name AS item_name, auction.description AS description,
        auction.initial_bid AS initial_bid, auction.reserve AS reserve, auction.date_time AS date_time,
        auction.expires AS expires, auction.seller AS seller, auction.category AS category, auction.extra AS extra,
        coalesce(person.date_time, auction.date_time, bid.date_time) AS event_time
      FROM events WHERE event_type = 1
  - name: bid
    sql: >
      SELECT bid.auction AS auction, bid.bidder AS bidder, bid.price AS price, bid.channel AS channel, bid.url AS url,
        bid.date_time AS date_time, bid.extra AS extra,
        coalesce(person.date_time, auction.date_time, bid.date_time) AS event_time
      FROM events WHERE event_type = 2

queries:
  q0:
    sql: SELECT auction, bidder, price, date_time, extra FROM bid
  q1:
    sql: SELECT auction, bidder, CAST('0.908' AS DECIMAL(4, 3)) * price AS price, date_time, extra FROM bid
  q2:
    sql: SELECT auction, price FROM bid WHERE auction % 123 = 0
  q3:
    continuous: {}
    sql: >
      SELECT name, city, state, a.id FROM auction a JOIN person p ON seller = p.id
      WHERE category = 10 AND state IN ('OR', 'ID', 'CA')
  q4:
    continuous: {}
    key: category
    sql: >
      SELECT category, avg(final) AS mean FROM (
        SELECT category, max(price) AS final FROM auction a JOIN bid b ON a.id = b.auction
        WHERE b.date_time BETWEEN a.date_time AND expires GROUP BY a.id, category)
      GROUP BY category
  q5:
    window: {length: 10s, slide: 2s, eventTime: event_time, lateness: 4s}
    sql: >
      SELECT window_end() AS ends, auction, count(*) AS bids FROM bid GROUP BY auction
      QUALIFY count(*) = max(count(*)) OVER ()
  q7:
    window: {length: 10s, eventTime: event_time, lateness: 4s}
    sql: SELECT auction, price, bidder, date_time, extra FROM bid WHERE price = (SELECT max(price) FROM bid)
  q8:
    window: {length: 10s, eventTime: event_time, lateness: 4s}
    sql: SELECT DISTINCT p.id, name, window_start() AS starts FROM person p JOIN auction ON p.id = seller
  q9:
    continuous: {}
    key: id
    sql: >
      SELECT id, item_name, description, initial_bid, reserve, a.date_time, expires, seller, category, a.extra, auction,
        bidder, price, b.date_time AS bid_time, b.extra AS bid_extra
      FROM auction a JOIN bid b ON a.id = b.auction WHERE b.date_time BETWEEN a.date_time AND expires
      QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY price DESC, b.date_time) = 1
  q10:
    sql: >
      SELECT auction, bidder, price, date_time, extra, date_format(date_time, 'yyyy-MM-dd') AS dt,
        date_format(date_time, 'HH:mm') AS hm
      FROM bid
  q11:
    window: {gap: 10s, eventTime: event_time, lateness: 4s}
    sql: SELECT bidder, count(*) AS bids, window_start() AS starts, window_end() AS ends FROM bid GROUP BY bidder
  q12:
    window: {length: 10s}
    sql: SELECT bidder, count(*) AS bid_count, window_start() AS starts, window_end() AS ends FROM bid GROUP BY bidder
  q13:
    sql: SELECT auction, bidder, price, date_time, label FROM bid JOIN side ON auction % 10000 = key
  q14:
    sql: >
      SELECT auction, bidder, CAST('0.908' AS DECIMAL(4, 3)) * price AS price,
        CASE WHEN extract(hour FROM date_time) BETWEEN 8 AND 18 THEN 'day'
          WHEN extract(hour FROM date_time) BETWEEN 7 AND 19 THEN 'other' ELSE 'night' END AS part,
        date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS letters
      FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
  q15:
    continuous: {}
    key: dt
    sql: SELECT date_format(date_time, 'yyyy-MM-dd') AS dt, {ranks}, {distinct} FROM bid GROUP BY 1
  q16:
    continuous: {}
    sql: >
      SELECT channel, date_format(date_time, 'yyyy-MM-dd') AS dt, max(date_format(date_time, 'HH:mm')) AS hm, {ranks}, {distinct}
      FROM bid GROUP BY 1, 2
  q17:
    continuous: {}
    sql: >
      SELECT auction, date_format(date_time, 'yyyy-MM-dd') AS dt, {ranks}, min(price) AS lowest, max(price) AS highest,
        avg(price) AS mean, sum(price) AS total
      FROM bid GROUP BY 1, 2
  q18:
    continuous: {}
    sql: >
      SELECT auction, bidder, price, channel, url, date_time, extra FROM bid
      QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) = 1
  q19:
    continuous: {}
    sql: >
      SELECT auction, bidder, price, channel, url, date_time, extra,
        row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place
      FROM bid QUALIFY place <= 10
  q20:
    continuous: {}
    sql: >
      SELECT auction, bidder, price, channel, url, b.date_time, b.extra, item_name, description, initial_bid, reserve,
        a.date_time AS auction_time, expires, seller, category, a.extra AS auction_extra
      FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10
  q21:
    sql: >
      SELECT auction, bidder, price, channel, CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
        WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3' ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
      FROM bid WHERE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) <> '' OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')
  q22:
    sql: >
      SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2,
        split_part(url, '/', 6) AS dir3
      FROM bid
  q23:
    continuous: {}
    sql: >
      SELECT bidder, price, channel, url, b.extra AS bid_extra, name, city, state, a.id AS auction_id, item_name, category
      FROM bid b JOIN person p ON p.id = bidder JOIN auction a ON seller = bidder
