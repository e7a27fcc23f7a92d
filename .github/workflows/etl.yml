# Written by `cronload workflow`, which overwrites it. You can also edit it here.
name: ETL

on:
  schedule:
    - cron: "17 3 * * *"  # for pipelines with no schedule of their own
  workflow_dispatch:
    inputs:
      pipeline:
        description: Pipeline (empty means all)
        type: string
      action:
        description: What to do (only run writes anything)
        type: choice
        options: [run, check, preview, preview with rows]
        default: run
      full_refresh:
        description: Full refresh (read from the beginning)
        type: boolean
        default: false
      stored_rows:
        description: Stored rows, if a new start would repeat them (drop deletes them all)
        type: choice
        options: [ask, keep, drop]
        default: ask

permissions:
  contents: read
  issues: read
  pull-requests: read

concurrency:
  group: etl
  cancel-in-progress: false

jobs:
  etl:
    name: ETL
    runs-on: ubuntu-24.04
    env:
      CRONLOAD_SCHEDULED: ${{ github.event_name == 'schedule' }}
      CRONLOAD_PIPELINE: ${{ inputs.pipeline }}
      CRONLOAD_ACTION: ${{ inputs.action }}
      CRONLOAD_FULL_REFRESH: ${{ inputs.full_refresh }}
      CRONLOAD_STORED_ROWS: ${{ inputs.stored_rows }}
      SOURCE_REPOSITORY: ${{ vars.SOURCE_REPOSITORY }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        id: python
        with:
          python-version: "3.13"
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            .venv
            ~/.cache/cronload
          key: etl-${{ steps.python.outputs.python-version }}-${{ hashFiles('requirements.txt', 'pipelines/requirements.txt', 'connections/**') }}
      - name: Install
        id: install
        timeout-minutes: 10
        run: |
          test -d .venv || python -m venv .venv
          .venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt -r pipelines/requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Extract
        timeout-minutes: 60
        run: exec python extract.py
        env:
          DATABASE_URL: ${{ secrets.DATABASE_URL }}
          DB_USER: ${{ secrets.DB_USER }}
          DB_PASS: ${{ secrets.DB_PASS }}
          DB_HOST: ${{ secrets.DB_HOST }}
          DB_PORT: ${{ secrets.DB_PORT }}
          DB_NAME: ${{ secrets.DB_NAME }}
          GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
      - name: Transform
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        timeout-minutes: 30
        run: exec python transform.py
      - name: Load
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        timeout-minutes: 60
        run: exec python load.py
        env:
          DATABASE_URL: ${{ secrets.DATABASE_URL }}
          DB_USER: ${{ secrets.DB_USER }}
          DB_PASS: ${{ secrets.DB_PASS }}
          DB_HOST: ${{ secrets.DB_HOST }}
          DB_PORT: ${{ secrets.DB_PORT }}
          DB_NAME: ${{ secrets.DB_NAME }}
          SMTP_URL: ${{ secrets.SMTP_URL }}
          ALERT_EMAIL: ${{ secrets.ALERT_EMAIL }}
          ALERT_WEBHOOK_URL: ${{ secrets.ALERT_WEBHOOK_URL }}
          HEARTBEAT_URL: ${{ secrets.HEARTBEAT_URL }}
