# Publishes the packages, the image and the chart when a tag such as v0.2.0 is pushed.
# CONTRIBUTING.md lists what the repository must be given first.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: mamba-org/setup-micromamba@v2  # The tests install Kubernetes with it.
      - run: make test dist
      - name: Check that the tag names this version
        run: test "$GITHUB_REF_NAME" = "v$(.venv/bin/rlsched --version)"
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}

  image-and-chart:
    needs: build
    runs-on: ubuntu-latest
    environment: release
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {name: dist, path: dist}
      - name: Log in
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv PASSWORD | docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin
          printenv PASSWORD | helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin
      - name: Push
        run: |
          docker build --tag "$REGISTRY/rlsched:${GITHUB_REF_NAME#v}" .
          docker push "$REGISTRY/rlsched:${GITHUB_REF_NAME#v}"
          helm push dist/chart/rlsched-*.tgz "oci://$REGISTRY/charts"

  # This comes last, since a version of a Python package can never be uploaded again.
  python:
    needs: image-and-chart
    runs-on: ubuntu-latest
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with: {name: dist, path: dist}
      - uses: pypa/gh-action-pypi-publish@release/v1
        with: {packages-dir: dist/python}
