-- name: total
SELECT pg_total_relation_size($1::text::regclass), pg_relation_filenode($1::text::regclass)

-- name: files
SELECT pg_total_relation_size(c.oid),
       pg_relation_size(c.oid),
       coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0),
       coalesce(pg_indexes_size(nullif(c.reltoastrelid, 0)), 0),
       coalesce((SELECT option_value::int FROM pg_options_to_table(c.reloptions)
                 WHERE option_name = 'fillfactor'), 100) / 100::float8
FROM pg_class c
WHERE c.oid = $1::text::regclass

-- name: btrees
-- Each one's size, and its key's width. A key of varying width is guessed at.
SELECT pg_relation_size(c.oid),
       (SELECT sum(CASE WHEN attlen > 0 THEN attlen ELSE 32 END) FROM pg_attribute WHERE attrelid = c.oid)
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = $1::text::regclass AND m.amname = 'btree'

-- name: live_rows
-- The live rows, the pages they would fill in the heap and in TOAST, and their TOAST chunks.
-- pg_column_size reads a value's header only, so no payload is fetched.
-- A row of over 2032 bytes puts its widest value into chunks of 1996, and four of those fill a page.
-- A value's last chunk is short, but unless it can share its quarter of a page it uses that up too.
SELECT count(*),
       coalesce(sum(1 / greatest(1, floor(8168 * $2::float8 / ((in_heap + 7) / 8 * 8 + 4)))), 0),
       coalesce(sum(least((toasted / 1996 + 1) / 4::float8,
                          greatest(toasted / 1996 / 3::float8, toasted / 7300::float8))), 0),
       coalesce(sum((toasted + 1995) / 1996), 0)::bigint
FROM (
    SELECT in_heap, width - in_heap AS toasted
    FROM (SELECT {width} AS width, {widest} AS widest
          FROM {vistory} TABLESAMPLE SYSTEM ($1::float4) REPEATABLE (0)
          OFFSET 0) AS measured,
         LATERAL (SELECT CASE WHEN width <= 2032 THEN width ELSE least(width - widest + 18, 2032) END) AS kept(in_heap)
) AS split
