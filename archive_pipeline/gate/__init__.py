"""What work on a database waits for: the rate, the pace, the replicas, the WAL, a pause and a slot."""
