# Build from the root of the checkout: docker build --file docker/Dockerfile .
FROM python:3.12-slim-bookworm AS build

RUN python -m venv /opt/archive-pipeline
ENV PATH=/opt/archive-pipeline/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements/image.txt ./
RUN pip install --only-binary :all: --requirement image.txt
COPY pyproject.toml README.md ./
COPY archive_pipeline archive_pipeline
RUN pip install --no-deps . && pip check

FROM python:3.12-slim-bookworm

ENV PATH=/opt/archive-pipeline/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    DAGSTER_HOME=/var/lib/dagster \
    ARCHIVE_PIPELINE_PROPERTIES=/config/backend.properties
COPY --from=build /opt/archive-pipeline /opt/archive-pipeline
COPY docker/workspace.yaml /etc/archive-pipeline/
# Dagster wants its settings in its home. The link keeps its logs out of the configuration directory.
RUN groupadd --gid 10001 archiver \
    && useradd --uid 10001 --gid archiver --create-home archiver \
    && install --directory --owner archiver --group archiver /config "$DAGSTER_HOME" \
    && ln --symbolic /config/dagster.yaml "$DAGSTER_HOME/dagster.yaml"
USER 10001:10001
WORKDIR /home/archiver
CMD ["archive-pipeline", "--help"]
