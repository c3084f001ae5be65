"""YAML in, a validated and frozen pipeline out."""
