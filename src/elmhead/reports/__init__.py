"""What people read: a run's summary, its loggers' records, and a sweep's report."""
