# GPU workers on AWS, started when a study needs them and stopped when it does not.
# Fill in the three values marked YOURS; docs/clusters.md has the commands that make them.
#
#     ray up cluster.yaml
#     ray submit cluster.yaml sweeps/mediation.py
#     ray down cluster.yaml

cluster_name: groksweep
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # a stopped node's disk is still paid for

# Ray gives the head a role with full access to EC2 and S3. To narrow that, name a profile of yours
# as IamInstanceProfile in the head's node_config.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # its cores are for the driver, the store and MLflow
    node_config: &machine
      InstanceType: m6i.2xlarge
      ImageId: ami-YOURS
      # Without a group of yours, Ray makes one that opens SSH to the world.
      SecurityGroupIds: [sg-YOURS]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6.xlarge
      InstanceMarketOptions: {MarketType: spot}  # delete this line for on-demand instances

# Named one by one, since the launcher reads and hashes all that it is given, .venv included.
file_mounts:
  ~/groksweep-node/analysis: analysis
  ~/groksweep-node/cluster: cluster
  ~/groksweep-node/sweeps: sweeps
  ~/groksweep-node/trainables: trainables
  ~/groksweep-node/src: src
  ~/groksweep-node/pyproject.toml: pyproject.toml
  ~/groksweep-node/constraints.txt: constraints.txt
  ~/groksweep-node/README.md: README.md
  ~/groksweep-node/LICENSE: LICENSE
rsync_exclude: [__pycache__]

setup_commands:
  # A new machine installs its own updates first, and holds apt's locks meanwhile.
  - for try in $(seq 30); do sudo apt-get update -qq &&
    sudo apt-get install -y -qq python3-venv nfs-common tmux && exit; sleep 10; done; exit 1
  - python3 -m venv ~/groksweep-node/.venv
  - cd ~/groksweep-node && .venv/bin/python -m pip install -q -c constraints.txt -e '.[cluster]'
  # `ray submit` runs the `python` that it finds.
  - grep -qs groksweep-node ~/.bashrc ||
    echo '. ~/groksweep-node/.venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  # ~/results is a study's default folder. On EFS it outlives the cluster. Workers do not need it.
  # Mounted here and not in the setup, which is skipped when a stopped head starts again.
  - mkdir -p ~/results; mountpoint -q ~/results || sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport
    fs-YOURS.efs.us-west-2.amazonaws.com:/ ~/results
  - sudo chown "$USER" ~/results
  - ray stop
  - ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL='disabled:'
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
