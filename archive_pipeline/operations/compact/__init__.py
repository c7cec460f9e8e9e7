"""Giving the space that archiving freed back to the file system."""
