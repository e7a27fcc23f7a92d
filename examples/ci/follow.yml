# Save in .github/workflows/ in place of etl.yml. It follows every source for 50 minutes of each hour.
# That bills about 51 minutes an hour, or 38,000 a month: 19 times a private repository's free 2,000, and about
# USD 215 beyond them. GitHub's terms also frown on such use of hosted runners, so this is for your own runner.
name: Follow

on:
  schedule:
    - cron: "7 * * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: etl
  cancel-in-progress: false

jobs:
  follow:
    name: Follow
    runs-on: ubuntu-24.04 # or: self-hosted
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - name: Install
        run: |
          test -d .venv || python -m venv .venv
          .venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt -r pipelines/requirements.txt
      - name: Follow
        timeout-minutes: 55
        # exec, so that a cancelled job's signal reaches cronload and not only the shell.
        run: exec .venv/bin/python -m cronload run --follow --every 5s --for "$SPAN"
        env:
          SPAN: ${{ vars.FOLLOW_FOR || '50m' }}
          DATABASE_URL: ${{ secrets.DATABASE_URL }}
          GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
