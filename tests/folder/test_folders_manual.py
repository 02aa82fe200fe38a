from support.docs import run_examples


def test_the_examples_run(tmp_path):
    assert run_examples("docs/folders.md", tmp_path) == 4
