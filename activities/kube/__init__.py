"""Management and workload clusters: clients, watches and the JSON-to-model edge."""
