"""When work may go ahead, and how much of it: slots, batch sizes, the rate, replicas and other waits."""
