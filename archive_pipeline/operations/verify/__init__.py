"""Proving that no archived revision is needed, damaged, missing or live too. It only writes the journal."""
