"""Scheduled ETL with no server."""

from cronload import destinations, sources
from cronload.core.errors import CronloadError
from cronload.core.plugins import plugin
from cronload.core.secrets import secret
from cronload.core.settings import env
from cronload.pipeline.declare import Pipeline

__all__ = ["CronloadError", "Pipeline", "destinations", "env", "plugin", "secret", "sources"]
