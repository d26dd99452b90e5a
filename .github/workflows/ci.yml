name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages. Ubuntu's chromium is a snap.
    container:
      image: python:3.11-bookworm
      # The tests kill parent processes, and something must reap the orphans.
      options: --init --shm-size=1g
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
