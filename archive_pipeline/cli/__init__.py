"""The commands and their tables. They only wire operations to a terminal."""
