"""The sensors that stand alone. The others live beside the job that they belong to."""
