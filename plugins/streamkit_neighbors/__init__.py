"""streamkit's neighbors."""
