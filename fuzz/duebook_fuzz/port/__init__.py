"""The port kit: check any program against the model, over the protocol of docs/porting.md."""
