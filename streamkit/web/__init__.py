"""What operators and users see of a run: metrics, probes, logs, the latest summaries and their page."""
