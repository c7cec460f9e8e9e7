"""What all operations share: the session, the refusals before any write, the throttle and the report."""
