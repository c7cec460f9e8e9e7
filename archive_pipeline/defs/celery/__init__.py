"""Running the steps of a run on Celery workers."""
