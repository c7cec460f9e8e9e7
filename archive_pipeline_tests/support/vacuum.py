"""A vacuum of ours that lasts for as long as a test needs."""

ANALYSED = "SELECT FROM pg_stat_user_tables WHERE analyze_count > 0"
OUR_VACUUM = """SELECT FROM pg_stat_activity
                WHERE datname = current_database() AND query LIKE 'VACUUM%' AND wait_event = 'PgSleep'"""


def slow_down_vacuum(store, when="true"):
    """On record shard 0, whose ANALYZE then evaluates a sleep. Returns a function that undoes it."""
    define = f"""CREATE OR REPLACE FUNCTION public.slow(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS $$BEGIN PERFORM pg_sleep(%d) WHERE {when}; RETURN 0; END$$"""
    store.query(define % 600)
    store.query_shards("CREATE STATISTICS public.slow ON (public.slow(revision)) FROM {vistory}", shard=0)
    return lambda: store.query(define % 0)
