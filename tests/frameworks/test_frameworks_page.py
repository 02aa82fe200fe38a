from support.docs import run_examples


def test_the_examples_run(tmp_path):
    assert run_examples("docs/frameworks.md", tmp_path) == 3
