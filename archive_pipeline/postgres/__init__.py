"""Connections, transactions, retries and locks: what every database access shares."""
