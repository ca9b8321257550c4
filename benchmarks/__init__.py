"""Speed, memory and score benchmarks. Run each as `python -m benchmarks.NAME`."""
