"""Reading events: files, tables, expressions, streaming and Dask."""
