"""The encoder of the paper's section III-B: messages, cells and embeddings."""
