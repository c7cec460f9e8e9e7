"""Builds the image, and archives and freezes a store from inside it: `make test-image`.

The commands run as the image's user, with the mount points that docker/compose.yaml gives the service `code`.
A directory of this machine stands for each volume. The databases are on a temporary server outside the image.
"""

import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import yaml

from archive_pipeline_tests.image.buildah import PIP_DIRECTORY, ROOT, Image
from archive_pipeline_tests.support.cold import Directory
from archive_pipeline_tests.support.factory import StoreFactory, Templates
from archive_pipeline_tests.support.servers import QuickPostgres

USER = 10001
TIER = "/cold/tier"
FREEZE = "archive-pipeline freeze --older-than-days 0 --full-speed"
_BEGAN = time.monotonic()


def passed(what):
    print(f"{time.monotonic() - _BEGAN:>5.0f} s  {what}", flush=True)


def new_volumes(image_files, directory):
    """Returns {mount point: directory}. Like Docker, it gives a new volume what the image has there."""
    compose = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())
    volumes = {}
    for entry in compose["services"]["code"]["volumes"]:
        name, mount_point = entry.split(":")
        original = image_files / mount_point.lstrip("/")
        volumes[mount_point] = shutil.copytree(original, directory / name, symlinks=True)
        os.chown(directory / name, original.stat().st_uid, original.stat().st_gid)
    return volumes


def try_the_image(image, volumes, store, storage):
    # Compose passes these in the environment. buildah would have the password on its command line.
    (volumes["/config"] / "environment").write_text(
        f"export TZ=Europe/Moscow DAGSTER_PG_HOST={storage.host} DAGSTER_PG_PORT={storage.port} "
        f"DAGSTER_PG_DB={storage.name} DAGSTER_PG_USERNAME={storage.user} "
        f"DAGSTER_PG_PASSWORD={storage.password}"
    )

    def run(command, *, without=None, expect=0):
        mounts = [f"{path}:{point}" for point, path in volumes.items() if point != without]
        return image.run(f". /config/environment && {command}", mounts, expect)

    def assert_refused(command, **options):
        printed = " ".join(run(command, expect=2, **options).split())
        assert f"{TIER}: there is no such directory" in printed, printed

    assert run("id -u") == str(USER)
    # Compose's health check looks for this file.
    run('ls "/usr/share/zoneinfo/$TZ" /usr/share/zoneinfo/UTC')
    assert run("""python -c 'import time; print(time.strftime("%z"))'""") == "+0300"
    run("archive-pipeline init /config && test -s /config/alerts.yaml")
    passed(f"init works as the user {USER}, and TZ=Europe/Moscow sets the local time.")

    original, reads = store.snapshot(), store.reads()
    properties = store.configure("other", {"data.cold.url": TIER})
    shutil.copyfile(properties, volumes["/config"] / "backend.properties")
    run("archive-pipeline run --keep-single-period 1 --full-speed")
    archived = store.archived_rows()
    assert archived
    with storage.connect() as connection:
        assert connection.execute("SELECT status FROM runs").fetchall() == [("SUCCESS",)]
    passed(f"run archived {len(archived):,} revisions, and Dagster's PostgreSQL has the run.")

    assert_refused(FREEZE)
    run(f"mkdir {TIER}")
    assert_refused(FREEZE, without="/cold")
    assert store.unfrozen_rows() == archived
    passed(f"freeze is refused on a new volume until `mkdir {TIER}`, and after that with no volume.")

    run("archive-pipeline check")
    run(FREEZE)
    store.cold = Directory(volumes["/cold"] / Path(TIER).name)
    assert (store.frozen_rows(), store.unfrozen_rows()) == (archived, [])
    assert {path.stat().st_uid for path in store.frozen_files()} == {USER}
    run("archive-pipeline verify --full-speed")
    assert_refused("archive-pipeline check", without="/cold")
    store.assert_conserved(original)
    assert store.reads() == reads
    passed(f"freeze put them into {len(store.frozen_files())} files. No row is lost, and no read changed.")


def main():
    if os.geteuid() != 0 or not all(map(shutil.which, ["buildah", "debootstrap"])):
        sys.exit("Run this as root on Debian, after `apt-get install buildah debootstrap`.")
    # This way a SIGTERM also deletes the temporary files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="archive-pipeline-image-")))
        server = stack.enter_context(QuickPostgres())
        templates = stack.enter_context(closing(Templates(server)))
        make_store = StoreFactory(templates, SimpleNamespace(mktemp=lambda _: directory), stack)

        passed("Making the base and the image. This takes several minutes.")
        image = Image(directory)
        image.make_base()
        passed("debootstrap made the base.")
        files = image.build()
        assert not list((files / PIP_DIRECTORY.lstrip("/")).glob("*"))
        passed("buildah built docker/Dockerfile, and the image has none of this machine's pip settings.")
        try_the_image(
            image, new_volumes(files, directory / "volumes"), make_store(shards=2), make_store.database()
        )


if __name__ == "__main__":
    main()
