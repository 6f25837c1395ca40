"""What every command takes from its environment: settings, credentials, Temporal and output."""
