"""Connections, SQL dialects, schema changes, and the cursor and run-history tables."""
