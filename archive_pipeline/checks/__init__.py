"""What must be true before an operation writes. No check commits anything."""
