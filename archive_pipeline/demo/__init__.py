"""An embedded PostgreSQL and a generated store, for the demo, the tests and the benchmarks."""
