"""The process: command line, configuration, watcher and telemetry."""
