"""All SQL: the log, jobs, versions and leases."""
