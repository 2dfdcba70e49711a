#!/bin/sh
# PID 1 of the driver guest. With no udev, no driver is loaded until a test loads it.
set -eu
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t debugfs debugfs /sys/kernel/debug
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /dev/shm
for directory in /run /tmp /dev/shm; do
    mount -t tmpfs tmpfs $directory
done
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t ext4 -o ro /dev/vdc /opt/project
if [ -b /dev/vdd ]; then
    mount -t ext4 -o ro /dev/vdd /opt/rocm
fi
busybox ip link set lo up
# The shell stays PID 1 and reaps orphaned processes.
qemu-ga --path /dev/vport*p1 --statedir /run --pidfile /run/qemu-ga.pid
