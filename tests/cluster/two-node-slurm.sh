#!/bin/bash
# Runs a command beside a private Slurm of two nodes, and removes that Slurm afterwards.
#
#     tests/cluster/two-node-slurm.sh COMMAND [ARGUMENT...]
#
# node1 and node2 have their own network, processes and host name, which leads to the loopback
# address as on Debian. flock fails for the command and its jobs. `kill-node NAME` cuts a node's
# power, and it boots again once Slurm has found it down.
# Needs root, gcc, iproute2 and Debian's slurm-wlm. It keeps no accounts, so give Snakemake
# `--slurm-status-command squeue`.
set -euo pipefail
PATH=$PATH:/usr/sbin
folder=$(mktemp -d)
read -r controller_port subnet < <(python3 -c '
import random, socket
print(socket.create_server(("", 0)).getsockname()[1], f"198.18.{random.randrange(256)}")')
gcc -shared -fPIC -o "$folder/shim.so" "$(dirname "$0")/shim.c" -ldl

export SLURM_CONF=$folder/slurm.conf
# A node claims 4 cores whatever it has. cred_expire is also how long a requeued job waits.
cat > "$SLURM_CONF" <<CONF
ClusterName=private
SlurmctldHost=$(hostname -s)($subnet.254)
SlurmctldPort=$controller_port
SlurmdTimeout=12
ReturnToService=2
KillWait=3
MessageTimeout=5
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=$folder/munge,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=$subnet.1 CPUs=4 RealMemory=10000
NodeName=node2 NodeAddr=$subnet.2 CPUs=4 RealMemory=10000
PartitionName=all Nodes=ALL Default=YES MaxTime=24:00:00 State=UP
CONF
mkdir "$folder/state" "$folder/bin"
# Snakemake's Slurm plugin drops SLURM_CONF inside a job, and these must still find this Slurm.
for command in sacct sacctmgr sbatch scancel scontrol sinfo squeue srun sshare; do
    printf '#!/bin/bash\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v $command)" \
        > "$folder/bin/$command"
done
cat > "$folder/bin/kill-node" <<SCRIPT
#!/bin/bash
# The cable first, so that no peer hears of it.
nsenter --net --target "\$(cat $folder/switch)" ip link delete "\$1"
kill -KILL "\$(cat "$folder/\$1.power")"
SCRIPT
chmod +x "$folder"/bin/*
PATH=$folder/bin:$PATH
(umask 077; head -c 128 /dev/urandom > "$folder/key")

daemons=()
stop() {
    timeout 10 scancel --me || true
    for _ in {1..20}; do [ -n "$(timeout 5 squeue --noheader)" ] && sleep 0.5 || break; done
    kill "${daemons[@]}" || true
    kill -KILL $(cat "$folder"/*.power) || true
    wait
    rm -rf "$folder"
}
trap stop EXIT

await() {
    for _ in {1..120}; do "$@" && return || sleep 0.5; done
    tail "$folder"/*.log >&2
    exit 1
}
states() { sinfo --noheader --format=%T "$@" 2>/dev/null; }
are_idle() { [ "$(states)" = idle ]; }
is_down() { [[ $(states --nodes "$1") == down* ]]; }
has_own_network() { [ "$(readlink "/proc/$1/ns/net")" != "$(readlink /proc/self/ns/net)" ]; }
at_switch() { nsenter --net --target "$switch" ip "$@"; }

# The namespaces have no names, so they vanish with their processes, and take their links along.
unshare --net sleep infinity &
daemons+=($!)
switch=$!
echo $switch > "$folder/switch"
await has_own_network $switch
at_switch link add bridge0 up type bridge
ip link add "slurm$$" up type veth peer name login netns $switch
ip address add "$subnet.254/24" dev "slurm$$"
at_switch link set login up master bridge0

run_node() {
    local name=node$1
    printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$name" > "$folder/$name.hosts"
    while true; do
        rm -rf "$folder/spool-$name" "$folder/$name.pid" && mkdir "$folder/spool-$name"
        unshare --net --uts --mount --pid --kill-child --mount-proc bash -ec "
            hostname $name
            mount --bind $folder/$name.hosts /etc/hosts
            until ip address add $subnet.$1/24 dev eth0 2>/dev/null; do sleep 0.1; done
            ip link set lo up && ip link set eth0 up
            slurmd -D -N $name & wait" &
        echo $! > "$folder/$name.power"
        await has_own_network $!
        at_switch link add "$name" up master bridge0 type veth peer name eth0 netns $!
        wait $! || true
        await is_down "$name"
    done
}

munged --foreground --force --key-file="$folder/key" --socket="$folder/munge" \
    --pid-file="$folder/munged.pid" --seed-file="$folder/seed" &> "$folder/munged.log" &
daemons+=($!)
await test -S "$folder/munge"
slurmctld -D &> "$folder/slurmctld.log" &
daemons+=($!)
for number in 1 2; do
    run_node $number &> "$folder/node$number.log" &
    daemons+=($!)
done
await are_idle

LD_PRELOAD=$folder/shim.so SHIM_FLOCK=none "$@"
