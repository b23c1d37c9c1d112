name: Container image

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      COMPOSE_FILE: docker/compose.yaml
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: docker build --file docker/Dockerfile --tag gradwave .
      - name: Run as the image's own user
        run: docker run --rm gradwave run demo --set repetitions=1
      - name: Run read-only and offline, as a user with no name and no home
        run: >
          docker run --rm --read-only --tmpfs /tmp --network none --user 54321:54321 --env HOME=/nowhere
          --volume "$PWD/docker/check.sh:/check.sh:ro" --entrypoint sh gradwave /check.sh
      - name: Run a sweep on the compose file's cluster
        run: |
          docker compose up --detach
          docker compose run --rm --user "$(id -u)" gradwave run demo --cluster scheduler:8786
          test -s results/demo/training.png
      - name: Stop the cluster
        if: always()
        run: docker compose down --volumes
