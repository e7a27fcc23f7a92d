# Save in the repository's top folder. Add DATABASE_URL as a secured repository variable, and schedule the custom
# pipeline `etl` under Pipelines > Schedules.
image: python:3.13
clone:
  depth: full # sources.Git reads the whole history
pipelines:
  custom:
    etl:
      - step:
          name: ETL
          concurrency-group: etl # no two runs at once
          max-time: 60
          caches: [pip]
          script:
            - pip install --quiet -r requirements.txt -r pipelines/requirements.txt
            - python -m cronload run --scheduled
