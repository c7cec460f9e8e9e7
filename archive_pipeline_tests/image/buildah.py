"""Builds docker/Dockerfile and runs commands in the image, with no registry and no container engine."""

import ast
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Docker's Python image has the same: Python with venv, the certificates and the time zones.
_BASE_PACKAGES = "python3-venv,ca-certificates,tzdata"
PIP_DIRECTORY = "/etc/xdg/pip"
# The settings of pip that lead it to an index. The others may name files that the build does not have.
_PIP_VALUES = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout", "default-timeout")
_PIP_FILES = ("cert", "client-cert")


class Image:
    """Everything that it creates is in `directory`, so the machine's own images are left alone."""

    def __init__(self, directory):
        self._directory = directory
        storage = ["--root", directory / "storage", "--runroot", directory / "state"]
        self._buildah = ["env", f"TMPDIR={directory}", "buildah", "--storage-driver", "vfs", *storage]

    def make_base(self):
        """Installs this machine's release of Debian, from the mirror that its apt uses."""
        release, files = platform.freedesktop_os_release()["VERSION_CODENAME"], self._directory / "base"
        options = ["--variant=minbase", f"--include={_BASE_PACKAGES}"]
        # If debootstrap is killed, its mounts end with the namespace, and the directory is safe to delete.
        _output("unshare", "--mount", "debootstrap", *options, release, files, _debian_mirror(release))
        container = _output(*self._buildah, "from", "scratch")
        _output(*self._buildah, "add", container, files, "/")
        _output(*self._buildah, "commit", "--rm", container, "localhost/base")
        shutil.rmtree(files)

    def build(self):
        """Builds the image, and returns the directory of a container's files."""
        pip = self._directory / "pip"
        _copy_pip_settings(pip)
        _output(
            *(*self._buildah, "build", "--isolation", "chroot", "--pull-never"),
            *("--build-arg", "BASE=localhost/base", "--volume", f"{pip}:{PIP_DIRECTORY}:ro"),
            *("--file", ROOT / "docker/Dockerfile", "--tag", "localhost/archive-pipeline", ROOT),
        )
        self._container = _output(*self._buildah, "from", "--pull-never", "localhost/archive-pipeline")
        return Path(_output(*self._buildah, "mount", self._container))

    def run(self, command, volumes, expect=0):
        """Runs a shell command as the image's user, on this machine's network, and returns all it prints."""
        options = ["--isolation", "chroot", "--cap-drop", "all", *(f"--volume={each}" for each in volumes)]
        return _output(
            *(*self._buildah, "run", *options, self._container, "--", "sh", "-c", f"exec 2>&1; {command}"),
            expect=expect,
        )


def _debian_mirror(release):
    wanted = ["Origin: Debian", f"Codename: {release}"]
    mirrors = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()
    if not mirrors:
        sys.exit(f"apt knows no mirror of Debian {release}. Use Debian, and run `apt-get update` first.")
    return mirrors[0]


def _copy_pip_settings(directory):
    """Writes this machine's way to the packages into a directory that the build sees as `PIP_DIRECTORY`."""
    listed = _output(sys.executable, "-m", "pip", "config", "list").splitlines()
    found = dict(line.split("=", 1) for line in listed)
    directory.mkdir()
    lines = ["[global]"]
    for name in _PIP_VALUES + _PIP_FILES:
        # pip prefers the environment to the section of a command, and that to the global section.
        keys = [key for section in (":env:", "install", "global") if (key := f"{section}.{name}") in found]
        if not keys:
            continue
        value = ast.literal_eval(found[keys[0]])
        if name in _PIP_FILES:
            shutil.copy(Path(value).expanduser(), directory / name)
            value = f"{PIP_DIRECTORY}/{name}"
        # The build can't see an index on this machine's disk.
        if words := [word for word in value.split() if not word.startswith("file:")]:
            lines.append(f"{name} = {' '.join(words)}")
    (directory / "pip.conf").write_text("\n".join(lines))


def _output(*command, expect=0):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != expect:
        words = " ".join(map(str, command))
        sys.exit(f"{done.stdout}{done.stderr}\nThe exit status is {done.returncode}, not {expect}: {words}")
    return done.stdout.strip()
