"""Step 1 of 3: read what is new from each source. Pipelines are in pipelines/."""

from cronload.cli.main import main

if __name__ == "__main__":
    main("extract")
