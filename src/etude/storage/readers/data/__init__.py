"""Reads CSV, Excel and Parquet files as tables of typed values, which a database can hold."""
