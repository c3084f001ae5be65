"""Runs pipelines: finished files to their end, and live sources as a service."""
