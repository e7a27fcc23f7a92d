"""Errors, settings, secrets, the HTTP client and the contracts that every other part builds on."""
