# Build from the root of the checkout: docker build --file docker/Dockerfile .
# Another base needs python3, 3.11 or later, with venv. It also needs useradd and the tzdata package.
ARG BASE=python:3.12-slim-bookworm

FROM $BASE AS build

RUN python3 -m venv /opt/archive-pipeline
ENV PATH=/opt/archive-pipeline/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements/image.txt ./
RUN pip install --only-binary :all: --requirement image.txt
COPY pyproject.toml README.md ./
COPY archive_pipeline archive_pipeline
RUN pip install --no-deps . && pip check

FROM $BASE

ENV PATH=/opt/archive-pipeline/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    DAGSTER_HOME=/var/lib/dagster \
    ARCHIVE_PIPELINE_PROPERTIES=/config/backend.properties
COPY --from=build /opt/archive-pipeline /opt/archive-pipeline
COPY docker/workspace.yaml /etc/archive-pipeline/
# Dagster wants its settings in its home. The link keeps its logs out of the configuration directory.
# A new volume takes its owner from the directory on which it is mounted. /cold must stay empty in the image:
# the cold tier is a directory inside it, and must be missing from a container that has no volume.
RUN groupadd --gid 10001 archiver \
    && useradd --uid 10001 --gid archiver --create-home archiver \
    && install --directory --owner archiver --group archiver /config /cold "$DAGSTER_HOME" \
    && ln --symbolic /config/dagster.yaml "$DAGSTER_HOME/dagster.yaml"
USER 10001:10001
WORKDIR /home/archiver
CMD ["archive-pipeline", "--help"]
