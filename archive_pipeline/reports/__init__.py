"""The counts, tables and pages that tell users what an operation did."""
