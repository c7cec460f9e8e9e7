"""What operators configure: backend.properties, node lists, operation parameters and operations.yaml."""
