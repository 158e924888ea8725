# The node and the command line, with the image model inside. Untested: it has not been built yet. See docs/install.md.
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}
SHELL ["/bin/bash", "-c"]
WORKDIR /opt/fewshot3d

COPY package.xml src/package.xml
RUN apt-get update && rosdep update --rosdistro "$ROS_DISTRO" \
    && apt-get install -y --no-install-recommends python3-dev \
    && rosdep install --from-paths src --ignore-src -y --skip-keys rviz2 \
    && rm -rf /var/lib/apt/lists/*

# ROS's compiled modules were built against the system's numpy. torch comes first, in a layer that edits do not touch.
# Humble's pip 22.0.2 would build the package with the system's setuptools, as UNKNOWN-0.0.0.
ARG PIP_EXTRA_INDEX_URL=""
RUN python3 -m venv --system-site-packages venv \
    && venv/bin/pip install --no-cache-dir "pip>=23" \
    && python3 -c 'import numpy; print(f"numpy~={numpy.__version__}")' >numpy.txt \
    && venv/bin/pip install --no-cache-dir -r numpy.txt torch

COPY . src
ENV HF_HUB_CACHE=/opt/fewshot3d/models ROS_HOME=/data
RUN source "/opt/ros/$ROS_DISTRO/setup.bash" && colcon build --base-paths src --cmake-args -DBUILD_TESTING=OFF \
    && venv/bin/pip install --no-cache-dir -r numpy.txt ./src \
    && venv/bin/fewshot3d download

# The support bank is stored here, and must persist across containers.
VOLUME /data
STOPSIGNAL SIGINT
ENV PATH=/opt/fewshot3d/venv/bin:$PATH
ENTRYPOINT ["/bin/bash", "-c", "source /opt/fewshot3d/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "fewshot3d_ros", "detector.launch.py"]
