#!/usr/bin/env bash
# Runs a command beside a one-node Slurm on loopback, which lives in a temporary folder.
# It needs Debian's slurm-wlm and munge.
set -euo pipefail
export PATH=$PATH:/usr/sbin
root=$(mktemp -d)
chmod 755 "$root"
trap 'scancel --me; kill $(jobs -p); wait; rm -rf "$root"' EXIT

export SLURM_CONF=$root/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=uqbench
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$root/munge.socket
StateSaveLocation=$root/state
SlurmdSpoolDir=$root/spool
SlurmctldPidFile=$root/slurmctld.pid
SlurmdPidFile=$root/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
KillWait=1
MpiDefault=none
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
CONF

mungekey --create --keyfile "$root/munge.key"
munged --foreground --force --socket "$root/munge.socket" --key-file "$root/munge.key" \
    --pid-file "$root/munge.pid" --seed-file "$root/munge.seed" 2> "$root/munged.log" &
sleep 1
slurmctld -D > "$root/slurmctld.log" 2>&1 &
slurmd -D -N localhost > "$root/slurmd.log" 2>&1 &
for _ in $(seq 30); do
    [[ $(sinfo --noheader --format=%t 2> /dev/null) == idle ]] && break
    sleep 1
done
[[ $(sinfo --noheader --format=%t) == idle ]] || { tail "$root"/*.log; exit 1; }
"$@"
