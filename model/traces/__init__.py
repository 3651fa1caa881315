"""What a record keeps of a node's past without any weights, at a fixed cost an event."""
