#!/bin/sh
# Makes a node's network and file system, starts its kube-proxy, and hands over to tests/node/harness/boot.sh.
# It starts in the node's folder, in new network and mount namespaces. Arguments go to the kubelet.
set -eu

if [ $$ != 1 ]; then
    # Process 1 is still the control plane's, so the link's other end can be handed to it.
    busybox ip link add name eth0 type veth
    busybox ip link set veth0 name "$NODE"
    busybox ip link set "$NODE" netns 1
    nsenter --target 1 --net busybox ip link set "$NODE" master "$BRIDGE" up
    exec setpriv --pdeathsig KILL \
        unshare --mount --pid --fork --kill-child --mount-proc --cgroup --uts --ipc sh "$0" "$@"
fi

# These are all settings of the node's own namespaces.
busybox hostname "$NODE"
busybox sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
case $ADDRESS in *:*)
    busybox sysctl -qw net.ipv6.conf.all.forwarding=1 net.bridge.bridge-nf-call-ip6tables=1 \
        net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.eth0.accept_dad=0
esac
busybox ip link set lo up
busybox ip address add "$ADDRESS" dev eth0
busybox ip link set eth0 up
while read -r route; do busybox ip route add $route; done < routes

# From here on the node sees the run's folder as /mnt, and can write nowhere else on the machine's disk.
here=${PWD#"$RUN_FOLDER"}
mount -n --rbind "$RUN_FOLDER" /mnt
cd "/mnt$here"
mount -n --bind usr-local /usr/local
mount -n --bind tmp /tmp
mount -n --bind resolv.conf /etc/resolv.conf
mount -n -o remount,bind,ro /
# A fresh one shows this network's interfaces.
mount -n -t sysfs -o ro sysfs /sys

export PATH=/mnt/programs/bin:/usr/sbin:/usr/bin:/sbin:/bin
export LD_LIBRARY_PATH=/mnt/programs/lib XTABLES_LIBDIR=/mnt/programs/lib/xtables
hash -r
kube-proxy --config kube-proxy.yaml > log/kube-proxy.log 2>&1 &
exec sh boot.sh "$@"
