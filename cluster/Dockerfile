# The image for cluster/kuberay.yaml. From the project's root:
#
#     docker build -f cluster/Dockerfile -t IMAGE-YOURS . && docker push IMAGE-YOURS

FROM python:3.11
WORKDIR /opt/groksweep
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY analysis analysis
COPY cluster cluster
COPY sweeps sweeps
COPY trainables trainables
RUN pip install --no-cache-dir -c constraints.txt '.[cluster]'

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Without this file, Ray's head asks the cloud providers' metadata addresses where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml
# GKE mounts the driver here, where the loader does not look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
