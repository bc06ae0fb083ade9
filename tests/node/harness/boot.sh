#!/bin/sh
# Process 1 of the node's namespaces, started in its folder. Arguments go to the kubelet.
# An empty line of input restarts the kubelet, and any other names a signal for it. The end of input ends the
# node, with its containers and mounts.
set -eu
[ $$ = 1 ] || { echo "boot.sh must be process 1 of new namespaces" >&2; exit 1; }

# Mounted afresh, each hierarchy has our child cgroup for its root.
mount -n -t tmpfs cgroups /sys/fs/cgroup
while read -r point kind options; do
    mkdir "$point"
    mount -n -t "$kind" -o "$options" cgroup "$point"
done < hierarchies

mount -n --bind lib /var/lib
mount -n --bind log /var/log
mount -n --bind run /run
mount -n --bind numa /sys/devices/system/node
mount -n --bind /dev/null /dev/kmsg

# The kubelet insists on these, which are machine-wide, so it is shown plain files.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp sysctl.XXXXXX)
    echo "${setting#*=}" > "$file"
    mount -n --bind "$file" "/proc/sys/${setting%=*}"
done
mount -n --make-rshared /

containerd --config containerd.toml > log/containerd.log 2>&1 &
containerd=$!
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $containerd
    sleep 0.05
done
ctr --namespace k8s.io images import image.tar

while :; do
    kubelet "$@" >> log/kubelet.log 2>&1 &
    kubelet=$!
    while read -r signal || exit 0; [ -n "$signal" ]; do
        kill -s "$signal" $kubelet
    done
    kill $kubelet
    wait $kubelet || true
done
