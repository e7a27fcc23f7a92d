name: Test

# Only when cronload itself changes, so that editing a pipeline in a private copy bills no test minutes.
on:
  pull_request:
    paths: [cronload/**, tests/**, docs/**, requirements.txt, pyproject.toml]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: |
            3.13
            3.11
      - name: Lint and test
        run: bash .ci/run
