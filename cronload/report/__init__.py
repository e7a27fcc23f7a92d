"""Telling people what happened: terminal, step summary, alerts and dashboard."""
