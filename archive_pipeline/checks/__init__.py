"""What must be true before an operation writes: privileges, settings, columns and free disk."""
