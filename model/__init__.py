"""The CPDG model: state, training and evaluation. It knows nothing of HTTP, SQL or Redis."""
