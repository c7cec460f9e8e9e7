"""Proving that no archived revision is needed, missing or live too. It writes nothing."""
