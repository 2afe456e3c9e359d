#!/bin/bash
# Runs a command beside a private Slurm of one node, and stops that Slurm afterwards.
# Needs Debian's slurm-wlm. It keeps no accounts, so give Snakemake `--slurm-status-command squeue`.
#
#     tests/cluster/one-node-slurm.sh COMMAND [ARGUMENT...]
set -euo pipefail
PATH=$PATH:/usr/sbin
folder=$(mktemp -d)
host=$(hostname -s)
read -r controller_port node_port < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in "ab"]))')

export SLURM_CONF=$folder/slurm.conf
# The node claims 8 cores whatever it has. cred_expire is also how long a requeued job waits.
cat > "$SLURM_CONF" <<CONF
ClusterName=private
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=$folder/munge,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES MaxTime=24:00:00 State=UP
CONF
mkdir "$folder/state" "$folder/spool" "$folder/bin"
# Snakemake's Slurm plugin drops SLURM_CONF inside a job, and these must still find this Slurm.
for command in sacct sacctmgr sbatch scancel scontrol sinfo squeue srun sshare; do
    printf '#!/bin/bash\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v $command)" \
        > "$folder/bin/$command"
done
chmod +x "$folder"/bin/*
PATH=$folder/bin:$PATH
(umask 077; head -c 128 /dev/urandom > "$folder/key")

daemons=()
stop() {
    timeout 10 scancel --me || true
    for _ in {1..20}; do [ -n "$(timeout 5 squeue --noheader)" ] && sleep 0.5 || break; done
    kill "${daemons[@]}" || true
    wait
    rm -rf "$folder"
}
trap stop EXIT

await() {
    for _ in {1..120}; do "$@" && return || sleep 0.5; done
    tail "$folder"/*.log >&2
    exit 1
}
is_idle() { [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; }

munged --foreground --force --key-file="$folder/key" --socket="$folder/munge" \
    --pid-file="$folder/munged.pid" --seed-file="$folder/seed" &> "$folder/munged.log" &
daemons+=($!)
await test -S "$folder/munge"
slurmctld -D &> "$folder/slurmctld.log" &
daemons+=($!)
slurmd -D -N "$host" &> "$folder/slurmd.log" &
daemons+=($!)
await is_idle

"$@"
