"""What an operation is asked to do, and whether it can: all that comes before its first write."""
