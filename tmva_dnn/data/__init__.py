"""Events from ROOT, Parquet and CSV files or from tables in memory, read in chunks and matched by name."""
