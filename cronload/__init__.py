"""Scheduled ETL with no server."""
