# Benchmarks and MT-Bench.
