"""What operators configure: backend.properties, node lists and options, and how YAML is read and edited."""
