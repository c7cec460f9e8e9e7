# Dagster's instance settings. Point DAGSTER_HOME at the directory of this file.

# Runs, events and schedules. Give Dagster an empty database of its own, apart from the store and the archive.
storage:
  postgres:
    postgres_db:
      hostname:
        env: DAGSTER_PG_HOST
      port:
        env: DAGSTER_PG_PORT
      db_name:
        env: DAGSTER_PG_DB
      username:
        env: DAGSTER_PG_USERNAME
      password:
        env: DAGSTER_PG_PASSWORD
      # With plain postgresql, SQLAlchemy picks a driver on which Dagster fails at its first event.
      scheme: postgresql+psycopg2
