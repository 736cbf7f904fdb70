name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    # Named, so that a failure inside a pipe fails the step.
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with: {persist-credentials: false}
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile=minimal --component=clippy,rustfmt
    # .ci/run would need root to fetch promtool.
    - run: sudo apt-get update && sudo apt-get install --yes prometheus
    # Before the other jobs push an image under the tag's name.
    - name: Check the tag against the crate and the chart
      if: github.ref_type == 'tag'
      run: python3 hack/release.py registry.example.com/tollgate .cache/release --tag="$GITHUB_REF_NAME"
    - run: .ci/run

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
    # The upgrade test builds the earlier release from the history.
    - uses: actions/checkout@v5
      with: {persist-credentials: false, fetch-depth: 0}
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile=minimal
    - run: make test-e2e
    - if: failure()
      uses: actions/upload-artifact@v4
      with:
        name: kind-logs
        path: |
          .cache/e2e-kind/*/logs
          .cache/e2e-kind/*/audit
          .cache/e2e-kind/*/*.log
        include-hidden-files: true

  # Each architecture builds on a runner of its own, as an emulated build would take hours.
  build:
    if: github.ref_type == 'tag'
    needs: [checks, kind]
    strategy:
      matrix:
        include:
        # The oldest runners, as a binary needs at least the glibc that it was built with.
        - {arch: amd64, runner: ubuntu-22.04}
        - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v5
      with: {persist-credentials: false}
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile=minimal
    - name: Build the command line
      run: |
        make install PREFIX=staging
        tar --create --gzip --file "tollgate-linux-$ARCH.tar.gz" LICENSE --directory staging/bin tollgate kubectl-tollgate
    - uses: actions/upload-artifact@v4
      with:
        name: cli-${{ matrix.arch }}
        path: tollgate-linux-*.tar.gz
    - name: Push this architecture's image
      env:
        TOKEN: ${{ github.token }}
      run: |
        image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
        make image IMAGE="$image"
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        docker push "$image"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
    - uses: actions/checkout@v5
      with: {persist-credentials: false}
    - uses: actions/download-artifact@v5
      with: {pattern: cli-*, path: dist, merge-multiple: true}
    - name: Publish the image, the chart and the files
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        repository="ghcr.io/${GITHUB_REPOSITORY,,}"
        image="$repository:${GITHUB_REF_NAME#v}"
        python3 hack/release.py "$repository" dist --tag="$GITHUB_REF_NAME"
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
        helm push dist/tollgate-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
        (cd dist && sha256sum tollgate* >SHA256SUMS)
        gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
