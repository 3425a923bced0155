# Checked with actionlint; it has not yet run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # Debian 12, with the rustc in trident-userspace/bpf/rustc-version, which built the BPF objects.
  IMAGE: rust:1.95.0-bookworm

jobs:
  ci:
    # This job needs a virtual machine of its own. Do not give it to a shared runner.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The tests load BPF programs, make cgroups, and match pids and cgroup paths with the
      # kernel's own. So the container is privileged, and shares those two namespaces.
      - name: Lint and test
        run: |
          docker run --rm --privileged --pid=host --cgroupns=host --shm-size=1g \
            --volume "$PWD:/checkout:ro" "$IMAGE" bash -euc '
              cp --recursive /checkout /trident-bpf
              rustup component add clippy rustfmt
              /trident-bpf/.ci/run'

  # .ci/run skips this check without micromamba. Here cargo-deny is compiled, beside the tests.
  licences:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker run --rm --volume "$PWD:/checkout" --workdir /checkout "$IMAGE" cargo xtask accept licences
