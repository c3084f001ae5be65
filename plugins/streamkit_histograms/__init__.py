"""streamkit's histograms."""
