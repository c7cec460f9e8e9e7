"""One process's view of an installation: its databases, its clock, its stop, and the archive's identity."""
