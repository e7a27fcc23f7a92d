# Save as .gitlab-ci.yml. Add DATABASE_URL under Settings > CI/CD > Variables (masked), and a schedule under
# Build > Pipeline schedules.
etl:
  image: python:3.13
  resource_group: etl # no two runs at once
  timeout: 1h
  variables:
    GIT_DEPTH: "0" # sources.Git reads the whole history
    PIP_CACHE_DIR: $CI_PROJECT_DIR/.cache/pip
  cache:
    key:
      files: [requirements.txt, pipelines/requirements.txt]
    paths: [.cache/pip]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      variables:
        CRONLOAD_SCHEDULED: "true"
    - if: $CI_PIPELINE_SOURCE == "web"
  script:
    - pip install --quiet -r requirements.txt -r pipelines/requirements.txt
    - python -m cronload run
