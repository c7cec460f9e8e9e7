"""The configuration files of a new deployment, and the templates that they are made from."""
