"""What an operation works on: scopes, sweeps, external ids, merged etalons and holds."""
