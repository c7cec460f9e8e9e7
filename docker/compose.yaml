# docs/deployment.md has the steps. The settings are in .env and in config/, both beside this file.

x-environment: &environment
  TZ: ${TZ:-UTC}
  DAGSTER_PG_HOST: postgres
  DAGSTER_PG_PORT: "5432"
  DAGSTER_PG_DB: dagster
  DAGSTER_PG_USERNAME: dagster
  DAGSTER_PG_PASSWORD: &password ${DAGSTER_PG_PASSWORD:?set it in .env}

x-checks: &checks
  interval: 15s
  timeout: 30s
  retries: 4
  start_period: 60s

x-dagster: &dagster
  image: archive-pipeline:local
  # The image is built by the service `code`, and must never come from a registry.
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *environment
  volumes:
    - ./config:/config:ro
    - dagster:/var/lib/dagster

# The services that reach the store.
x-archiver: &archiver
  <<: *dagster
  # data.threads counts by hostname. With a name of its own, each container would get the whole limit.
  hostname: ${ARCHIVE_PIPELINE_HOST:-archive-pipeline}
  stop_grace_period: 30s
  env_file: .env
  environment:
    <<: *environment
    ARCHIVE_PIPELINE_CELERY_URL: ${ARCHIVE_PIPELINE_CELERY_URL:-}
    ARCHIVE_PIPELINE_SERVE_URL: ${ARCHIVE_PIPELINE_SERVE_URL:-http://127.0.0.1:3001}
  volumes:
    # The directory and not its files: the UI edits a file by renaming a new one over it.
    - ./config:/config
    - dagster:/var/lib/dagster
    # The cold tier is /cold/tier and never /cold, so that a missing or a new volume is refused. No service
    # creates that directory. For a new tier: docker compose run --rm --no-deps code mkdir /cold/tier
    - cold:/cold

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_DB: dagster
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *checks
      # Over TCP, as the server that sets up a new volume listens on its socket only.
      test: pg_isready --host 127.0.0.1 --username dagster

  code:
    <<: *archiver
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: dagster code-server start --host 0.0.0.0 --port 4000 --module-name archive_pipeline.defs.definitions
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checks
      # Without dagster.yaml, Dagster would quietly fall back on SQLite.
      # With a TZ that is no zone's name, the system would quietly use another time.
      test: ls /config/dagster.yaml "/usr/share/zoneinfo/$$TZ" && dagster api grpc-health-check --port 4000

  webserver:
    <<: *dagster
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /etc/archive-pipeline/workspace.yaml
    ports:
      # The UI has no login.
      - 127.0.0.1:${ARCHIVE_PIPELINE_PORT:-3000}:3000
    depends_on:
      code: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: >-
        no_proxy=127.0.0.1
        python -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:3000/server_info')"

  daemon:
    <<: *dagster
    command: dagster-daemon run --workspace /etc/archive-pipeline/workspace.yaml
    depends_on:
      # The first to start creates Dagster's tables, and two at once would collide.
      webserver: {condition: service_healthy}
    healthcheck:
      <<: *checks
      interval: 60s
      test: dagster-daemon liveness-check

  serve:
    <<: *archiver
    command: archive-pipeline serve --host 0.0.0.0 --port 3001
    volumes:
      - ./config:/config:ro
      - cold:/cold:ro
    ports:
      # It speaks plain HTTP. Other hosts should come through a proxy with TLS.
      - 127.0.0.1:${ARCHIVE_PIPELINE_SERVE_PORT:-3001}:3001
    depends_on:
      # That service builds the image.
      code: {condition: service_started}
    healthcheck:
      <<: *checks
      test: >-
        no_proxy=127.0.0.1
        python -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:3001/metrics')"

  redis:
    profiles: [celery]
    image: redis:7
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    # The password goes in on standard input, as anyone on the machine can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$${REDISCLI_AUTH:?set REDIS_PASSWORD in .env}"
        save ""
        END
    healthcheck:
      <<: *checks
      test: redis-cli ping | grep -q PONG

  worker:
    <<: *archiver
    profiles: [celery]
    command: celery --app archive_pipeline.defs.celery_worker worker --queues archive_pipeline
    depends_on:
      redis: {condition: service_healthy}
      webserver: {condition: service_healthy}
    healthcheck:
      <<: *checks
      interval: 60s
      test: >-
        celery --app archive_pipeline.defs.celery_worker
        inspect ping --timeout 10 --destination "celery@$$(hostname)" || exit 1

volumes:
  # This has the only copy of the frozen revisions. `docker compose down --volumes` deletes it.
  cold:
  dagster:
  postgres:
