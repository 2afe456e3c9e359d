"""Running on a cluster: queue tables, job shapes, job scripts and the schedulers' clients."""
