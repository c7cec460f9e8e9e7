"""What an operation tells its caller, while it runs and at its end."""
