#!/bin/sh
# Process 1 of the engine's namespaces, started in its folder. Runs its arguments once the engine answers.
# Their end is the end of every container, mount and network.
set -eu
[ $$ = 1 ] || { echo "boot.sh must be process 1 of new namespaces" >&2; exit 1; }

# Mounted afresh, each hierarchy has our child cgroup for its root.
mount -n -t tmpfs cgroups /sys/fs/cgroup
while read -r point kind options; do
    mkdir "$point"
    mount -n -t "$kind" -o "$options" cgroup "$point"
done < hierarchies
mount -n -t tmpfs run /run

# The engine would raise these, which are machine-wide.
for setting in root_maxkeys root_maxbytes; do
    echo 25000000 > $setting
    mount -n --bind $setting /proc/sys/kernel/keys/$setting
done
mount -n --make-rshared /
busybox ip link set lo up

containerd --config containerd.toml > containerd.log 2>&1 &
dockerd --config-file daemon.json > dockerd.log 2>&1 &
dockerd=$!
tries=600
until docker version > /dev/null 2>&1; do
    kill -0 $dockerd && [ $((tries -= 1)) -gt 0 ] || { tail dockerd.log >&2; exit 1; }
    sleep 0.1
done
"$@"
exit
