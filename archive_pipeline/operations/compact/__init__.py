"""Compaction: gives the space that archiving freed in the live tables back to the file system."""
