"""How every operation is declared, and the driver that performs it."""
