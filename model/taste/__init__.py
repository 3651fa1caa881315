"""Which destinations go together, and what each source likes. It is fitted to a log, with no gradient step."""
