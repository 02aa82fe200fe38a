name: Three systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install bubblewrap
        if: runner.os == 'Linux'
        # Ubuntu's AppArmor policy keeps user namespaces from programs that have no profile.
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: python -m pip install -e ".[dev]"
      - run: python -m mypy
      - name: Check that the sandbox can be applied
        run: python -c "from duebook.process.sandbox import sandbox_problem; raise SystemExit(sandbox_problem())"
      - name: Test locks, jobs and the sandbox
        run: python -m pytest tests/process tests/jobs
      - name: Compare the product with the model
        run: duebook-verify fuzz --seed 1 --seconds 30
