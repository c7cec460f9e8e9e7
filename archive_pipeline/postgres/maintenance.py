"""Running a statement that refuses a transaction, such as VACUUM, under settings of our own."""

from collections.abc import Sequence

from psycopg import sql
from psycopg.errors import Diagnostic, OperationalError
from psycopg.pq import ConnStatus, ExecStatus

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import speaking_to
from archive_pipeline.postgres.results import next_result, raise_first_error
from archive_pipeline.postgres.transaction import ServerSettings

# Autovacuum's own defaults, which a manual VACUUM does not have.
THROTTLED: ServerSettings = {"vacuum_cost_delay": "2ms", "vacuum_cost_limit": 200, "lock_timeout": 0}


def maintain(database: Database, statement: sql.Composed, settings: ServerSettings) -> list[str]:
    """Returns the server's warnings, which are all that it says when it skips a table.

    The settings have to be the session's. Sent in one pipeline with the statement and their reset,
    they reach one server connection even through PgBouncer, and do not outlive the statement.
    """
    settings = {"statement_timeout": 0, "client_min_messages": "warning", **settings}
    sets = [sql.SQL("SET {} = {}").format(sql.Identifier(name), value) for name, value in settings.items()]
    resets = [sql.SQL("RESET {}").format(sql.Identifier(name)) for name in settings]
    work: list[sql.Composable] = [sql.SQL("BEGIN"), *sets, sql.SQL("COMMIT"), statement]
    # PgBouncer may hand the connection on after the first group, so that one has the resets too. An error
    # ends only its own group, and then they follow twice, since a late cancel may hit the first.
    groups: list[Sequence[sql.Composable]] = [[*work, *resets], resets, resets]
    warnings: list[str] = []

    def on_notice(notice: Diagnostic) -> None:
        warnings.append(notice.message_primary or "")

    with database.session() as session, speaking_to(database.node):
        session.connection.add_notice_handler(on_notice)
        connection = session.connection.pgconn
        connection.enter_pipeline_mode()
        for group in groups:
            for query in group:
                connection.send_query_params(query.as_bytes(session.connection), None)
            connection.pipeline_sync()
        results = []
        for _ in groups:
            while (result := next_result(connection)) is None or result.status != ExecStatus.PIPELINE_SYNC:
                if result is not None:
                    results.append(result)
                elif connection.status == ConnStatus.BAD:
                    raise_first_error(results)
                    raise OperationalError("the connection was lost")
        connection.exit_pipeline_mode()
        session.connection.remove_notice_handler(on_notice)
        raise_first_error(results)
    return warnings
