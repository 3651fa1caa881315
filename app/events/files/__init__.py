"""The one reader of users' files, on DuckDB."""
