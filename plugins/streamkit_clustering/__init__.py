"""streamkit's clustering."""
