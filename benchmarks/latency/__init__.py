"""How far the predicted latency is from published timings: `python -m benchmarks.latency`."""
