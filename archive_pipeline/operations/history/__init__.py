"""One etalon's revisions, live and archived, and their payloads."""
