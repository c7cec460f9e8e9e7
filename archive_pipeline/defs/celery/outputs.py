"""Step outputs travel through Redis, so the hosts need no shared disk. They hold no row and no password."""

import pickle

from dagster import InputContext, IOManager, OutputContext

from archive_pipeline.defs.celery.broker import KEEP_SECONDS, redis
from archive_pipeline.errors import Failure


class RedisOutputs(IOManager):
    def handle_output(self, context: OutputContext, obj: object) -> None:
        redis().set(_key(context), pickle.dumps(obj), ex=KEEP_SECONDS)

    def load_input(self, context: InputContext) -> object:
        assert context.upstream_output
        pickled = redis().get(_key(context.upstream_output))
        if not isinstance(pickled, bytes):
            raise Failure("Redis has lost the output of an earlier step. Launch the operation again.")
        return pickle.loads(pickled)


def _key(output: OutputContext) -> str:
    return "/".join(["archive_pipeline/output", *output.get_identifier()])
