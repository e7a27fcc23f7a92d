"""Parquet, Avro, JSON Lines and CSV, on disk or on S3."""
