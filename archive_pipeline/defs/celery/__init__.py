"""Several hosts: the steps run on Celery workers, through Redis. Only the `celery` extra can import this."""
