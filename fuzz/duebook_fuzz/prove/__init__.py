"""`duebook-verify prove`: the model's own functions, run on unknown integers, with z3 deciding each branch."""
