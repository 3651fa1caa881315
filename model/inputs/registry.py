"""The input blocks that there are. A new block needs its own file, and a line here."""

BLOCKS = [
    "model.inputs.activity",
    "model.inputs.partners",
    "model.inputs.transitions",
    "model.inputs.paths",
    "model.inputs.kinds",
    "model.inputs.taste",
    "model.inputs.kind_taste",
    "model.inputs.content",
    "model.inputs.visits",
    "model.inputs.amounts",
    "model.inputs.categories",
    "model.inputs.attribute_numbers",
    "model.inputs.attribute_categories",
    "model.inputs.attribute_texts",
    "model.inputs.label_counts",
    "model.inputs.label_runs",
]
