"""Lets a shell script's `archive-pipeline` run as a fork, which saves two seconds of imports each time.

Run as a script, this file is the shell's side. It hands its arguments to the test's process, and repeats the
command's output and exit status.
"""

import json
import os
import socket
import sys


def forward(address, arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps([arguments, dict(os.environ), os.getcwd()]).encode() + b"\n")  # noqa: PTH109
        status, stdout, stderr = json.load(connection.makefile(encoding="utf-8"))
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    return status


if __name__ == "__main__":
    sys.exit(forward(sys.argv[1], sys.argv[2:]))
