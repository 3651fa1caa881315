"""The samplers and contrasts of the paper's sections IV-A and IV-B."""
