# Publishes the image and the chart when a version tag, such as v0.1.0, is pushed. docs/tasks/publish.md has the set-up.
name: Publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: publish-${{ github.ref }}

env:
  # A host and a path, such as registry.example/tonnage.
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  publish:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0

      # First, so that a wrong tag or a missing variable stops the run before anything is pushed.
      - name: Package the chart
        run: .github/package-chart.sh "$REGISTRY" "$GITHUB_REF_NAME" "$RUNNER_TEMP/chart"

      - name: Log in
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv REGISTRY_PASSWORD | docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin
          printenv REGISTRY_PASSWORD | helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin

      - uses: docker/setup-qemu-action@v3
        with:
          platforms: arm64

      - uses: docker/setup-buildx-action@v3

      - name: Build and push the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/tonnage:${GITHUB_REF_NAME#v}" --push .

      # Last, so that no published chart names an image that does not exist.
      - name: Push the chart
        run: helm push "$RUNNER_TEMP/chart/tonnage-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"
