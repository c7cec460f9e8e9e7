"""The journal of executions and their passes. With no archive, it is on live node 0."""
