"""Mechanical mutants of the product and the model, judged by the fuzzer with no unit tests."""
