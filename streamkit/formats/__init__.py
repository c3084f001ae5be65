"""Bytes in, columns and rejects out."""
