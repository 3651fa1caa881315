"""How a past event is shown to the backbone: φ of its age, the node's role in it, and whether there is one at all."""

from model.clock import GAP_INPUTS

ROLE, PRESENT = GAP_INPUTS, GAP_INPUTS + 1  # the columns after φ
EDGE_INPUTS = GAP_INPUTS + 2

# A memory step reads the state of its own node, then of the partner, and then of any of the partner's neighbours.
OWN, PARTNER, FIRST_NEIGHBOUR = 0, 1, 2
