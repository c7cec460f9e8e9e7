"""Starts the console script as a fork of a process that has imported the large libraries.

A new interpreter spends up to two seconds on imports, more than most commands take on a test's store.
A fork is still a process of its own, which runs the script from its first line and ends as Python does.
"""

import gc
import json
import os
import runpy
import sys
from importlib import import_module

# The product's own modules are not here, so that each command still has to import what it uses.
LIBRARIES = (
    "alembic.command",
    "dagster",
    "sqlalchemy",
    "jinja2",
    "numpy",
    "pandas",
    "psycopg",
    "pyarrow",
    "rich.console",
    "typer",
    "yaml",
)


def serve():
    """Answers each line of stdin with a fork's id and then its exit status. Only a fork returns."""
    # This is what the script does before it imports NumPy, whose threads a fork would not have.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    for library in LIBRARIES:
        import_module(library)
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        if not (fork := os.fork()):
            os.setsid()
            return json.loads(line)
        print(fork, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]), flush=True)
    sys.exit()


def become(arguments, outputs, env, cwd):
    for number, path in enumerate((os.devnull, f"{outputs}/stdout", f"{outputs}/stderr")):
        with open(path, "wb" if number else "rb") as file:  # noqa: PTH123
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    become(**serve())
