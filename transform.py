"""Step 2 of 3: filter, mask and check what was read. Pipelines are in pipelines/."""

from cronload.cli.main import main

if __name__ == "__main__":
    main("transform")
