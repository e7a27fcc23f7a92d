# Airbyte's GitHub connector. Each ${NAME} under `config` is read from the secret of that name.
source:
  docker_image: airbyte/source-github:2.7.1
  config:
    repositories: [acme/widgets]
    credentials:
      personal_access_token: ${GITHUB_TOKEN}
    max_waiting_time: 10  # minutes that it may wait for the rate limit
