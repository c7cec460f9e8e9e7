-- Chance as a hash of what is being decided, so that the rows depend on the seed and not on the plan,
-- the shard count or the threads.
SET jit = off;
SET timezone = 'UTC';
SET work_mem = '64MB';
SET synchronous_commit = off;

CREATE FUNCTION pg_temp.bits(what text, etalon bigint, turn bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashint8extended(turn, hashint8extended(etalon, hashtextextended(what, {seed})));

-- From 0 up to 1.
CREATE FUNCTION pg_temp.chance(what text, etalon bigint, turn bigint) RETURNS float8
LANGUAGE sql IMMUTABLE
RETURN (pg_temp.bits(what, etalon, turn) & 2147483647)::float8 / 2147483648::float8;

-- From 0 up to `choices`.
CREATE FUNCTION pg_temp.pick(what text, etalon bigint, turn bigint, choices int) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN floor(pg_temp.chance(what, etalon, turn) * choices)::int;

CREATE FUNCTION pg_temp.id(what text, etalon bigint, turn bigint) RETURNS uuid
LANGUAGE sql IMMUTABLE
RETURN encode(
    int8send(pg_temp.bits(what, etalon, turn)) || int8send(pg_temp.bits(what || '+', etalon, turn)), 'hex'
)::uuid;

-- Every name gets one of the first etalons. After those, earlier names get more.
CREATE FUNCTION pg_temp.name_of(what text, etalon bigint, names text[]) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN names[1 + CASE
    WHEN etalon < cardinality(names) THEN etalon
    ELSE floor(pg_temp.chance(what, etalon, 0) ^ 1.6 * cardinality(names))
END::int];
