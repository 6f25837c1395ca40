"""What a test puts between the product and a server: faults, a skewed clock, or TLS."""
