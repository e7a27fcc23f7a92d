"""Step 3 of 3: commit the rows with their cursors, and report. Pipelines are in pipelines/."""

from cronload.cli.main import main

if __name__ == "__main__":
    main("load")
