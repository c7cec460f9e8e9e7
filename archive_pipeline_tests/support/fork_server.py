"""Starts Python programs as forks of a process that has already done the imports.

A new interpreter spends up to two seconds on imports, more than most commands take on a test's store.
A fork is still a process of its own, which runs its program from the first line and ends as Python does.
"""

import atexit
import ctypes
import gc
import json
import os
import runpy
import sys
from contextlib import suppress
from importlib import import_module

PRELOADED = (
    "alembic.command",
    "archive_pipeline.cli.app",
    "archive_pipeline.defs.in_process",
    "dagster._core.storage.event_log",
    "dagster._core.storage.runs",
    "jinja2",
    "numpy.ma",
    "pandas",
    "pyarrow.pandas_compat",
    "pyarrow.parquet",
    "sqlalchemy.dialects.sqlite",
)


def serve():
    """Answers each request on stdin with one line. Only a fork returns, with its request.

    A request to start a program gets the fork's id. An id gets that fork's exit status, or null.
    """
    # The script does this before it imports NumPy, whose threads a fork would not have.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    libraries = {}
    # Handlers run in reverse order, so this one comes after all that the libraries register.
    atexit.register(_hide_from_teardown, libraries)
    for module in PRELOADED:
        # An earlier release does not have all of today's modules.
        with suppress(ModuleNotFoundError):
            import_module(module)
    ordinary = {"__main__", "archive_pipeline", *sys.stdlib_module_names}
    libraries |= {name: each for name, each in sys.modules.items() if name.split(".")[0] not in ordinary}
    gc.freeze()
    gc.enable()
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        else:
            has_session, lacks_session = os.pipe()
            if not (answer := os.fork()):
                os.setsid()
                os.close(has_session)
                os.close(lacks_session)
                return request
            # The caller may signal the fork's process group as soon as it has the id.
            os.close(lacks_session)
            os.read(has_session, 1)
            os.close(has_session)
        print(json.dumps(answer), flush=True)
    sys.exit()


def _hide_from_teardown(modules):
    """Keeps Python from freeing these modules at exit, for which a fork would copy most of its memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(modules))
    for name in modules:
        sys.modules.pop(name, None)


def become(arguments, outputs, env, cwd):
    """Runs what would follow `python` on a command line: a script, `-m` or `-c`."""
    for number, path in enumerate((os.devnull, f"{outputs}/stdout", f"{outputs}/stderr")):
        with open(path, "wb" if number else "rb") as file:  # noqa: PTH123
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__")
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    become(**serve())
