"""`duebook check`: whether a store's rows and log keep the invariants."""
