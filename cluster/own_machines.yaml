# Machines of your own, which you reach by SSH. Each needs Python 3.11 or newer, in the same
# version, and rsync. Fill in the values marked YOURS, then, from the project's root:
#
#     ray up cluster/own_machines.yaml
#     ray submit cluster/own_machines.yaml sweeps/mediation.py
#
# Ray listens on each machine's own address, and its traffic is not encrypted: keep the machines
# behind a firewall. `ray up` and `ray down` end every Ray that you have running on them.

cluster_name: groksweep-own
auth_mode: token

provider:
  type: local
  head_ip: HEAD-YOURS  # results go to ~/results on it
  worker_ips: [WORKER-1-YOURS, WORKER-2-YOURS]

auth:
  ssh_user: USER-YOURS
  # It is copied to the head, which logs in to the workers. Make one for this purpose alone.
  ssh_private_key: ~/.ssh/KEY-YOURS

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
  - python3 -m venv ~/groksweep-node/.venv
  - cd ~/groksweep-node && .venv/bin/python -m pip install -q -c constraints.txt -e '.[cluster]'
  # `ray submit` runs the `python` that it finds.
  - grep -qs groksweep-node ~/.bashrc ||
    echo '. ~/groksweep-node/.venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # The second version of Ray's autoscaler never starts a machine from a list.
  - ulimit -n "$(ulimit -Hn)"; RAY_enable_autoscaler_v2=0
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL='disabled:'
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n "$(ulimit -Hn)"; ray start --address=$RAY_HEAD_IP:6379
