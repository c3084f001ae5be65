"""Speed, quality and growth, each as a ratio measured in one run. Run `python -m benchmarks [AREA ...]`."""
