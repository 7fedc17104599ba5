#!/bin/bash
# A Slurm of one node, which runs one job to its end. Start it in a network and a host name of its
# own. The first argument is a scratch folder, and the others are sbatch's.
set -euo pipefail
state=$1
shift
hostname localhost
ip link set lo up
ip address add 192.0.2.1/32 dev lo # Slurm resolves no name on a machine with only 127.0.0.1

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=70000
PartitionName=all Nodes=ALL Default=YES
END

trap 'jobs -p | xargs -r kill; wait' EXIT
head -c 128 /dev/urandom >"$state/munge.key"
munged --foreground --force --socket="$state/munge.socket" --key-file="$state/munge.key" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" &
until [ -S "$state/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D &
until sinfo --noheader --format=%t | grep -q idle; do sleep 1; done

job=$(sbatch --parsable "$@")
while [ -n "$(squeue --noheader --jobs="$job")" ]; do sleep 2; done
scontrol show job "$job"
