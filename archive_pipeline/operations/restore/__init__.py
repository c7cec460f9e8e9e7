"""Moving revisions back from the archive, to wherever their origins are now."""
