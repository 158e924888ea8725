# Untested: this workflow has not run on GitHub yet.
name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  ROS_AUTOMATIC_DISCOVERY_RANGE: LOCALHOST
  OPEN3D_LIBRARIES: libusb-1.0-0 libegl1 libgl1 libx11-6 libudev1 libidn2-0 libgomp1
defaults:
  run:
    shell: bash

jobs:
  ros:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: ros:${{ matrix.distro }}
      options: --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - name: Install the system's packages
        run: |
          apt-get update
          xargs apt-get install -y --no-install-recommends python3-dev <<<"$OPEN3D_LIBRARIES"
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths . --ignore-src -y --skip-keys rviz2
      - name: Test
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          make test | tee test.log
      - name: Fail if a ROS test was skipped
        # These images have launch and tf2. Only the third-party sensor data is absent.
        run: |
          if grep '^SKIPPED .* test/ros/' test.log | grep -v 'shared/data'; then exit 1; fi

  core:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.10", numpy: "numpy==1.21.*"}
          - {python: "3.12", numpy: "numpy>=2"}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && xargs sudo apt-get install -y --no-install-recommends <<<"$OPEN3D_LIBRARIES"
      - run: python -m venv .venv && scripts/prepare_venv .venv "torch>=2.3"
      - run: .venv/bin/pip install -e ".[train,simulation,dev]" "${{ matrix.numpy }}"
      - run: source .venv/bin/activate && pytest --ignore test/ros

  no-ros:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: python:3.11-bookworm
      options: --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends cmake
      - run: git config --global --add safe.directory "*"
      - run: .ci/run
