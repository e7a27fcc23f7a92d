"""What Airbyte connectors and Singer taps have in common: a connection file, an environment, a process and a read."""
