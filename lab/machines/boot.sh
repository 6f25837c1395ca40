#!/bin/sh
# A machine's firmware. It runs as PID 1 in the machine's namespaces and folder, and starts systemd.
# Arguments: the shared root, the console, then pairs of a shared path and its place in the machine.
set -eu
shared_root=$1 console=$2
shift 2

mkdir root upper work
mount -t overlay -o "userxattr,lowerdir=$shared_root,upperdir=upper,workdir=work" overlay root
rm root/etc/resolv.conf root/etc/systemd/system/*.wants/docker.*
: >root/etc/machine-id
cp -r seed/. root
mkdir -p root/etc/kubernetes/manifests
for unit in systemd-sysctl systemd-modules-load systemd-binfmt systemd-pstore systemd-logind \
  systemd-random-seed networking console-getty modprobe@; do
  ln -sf /dev/null "root/etc/systemd/system/$unit.service"
done
for unit in sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
  sys-fs-fuse-connections.mount dev-hugepages.mount proc-sys-fs-binfmt_misc.automount timers.target; do
  ln -sf /dev/null "root/etc/systemd/system/$unit"
done
ln -s ../kubelet.service root/etc/systemd/system/multi-user.target.wants/

# These hold overlays of their own, which an overlay cannot.
for name in containerd docker kubelet; do
  mkdir -p "$name" "root/var/lib/$name"
  mount --bind "$name" "root/var/lib/$name"
done
while [ $# -gt 0 ]; do
  mkdir -p "root$(dirname "$2")"
  if [ -d "$1" ]; then mkdir -p "root$2"; else touch "root$2"; fi
  mount --bind "$1" "root$2"
  shift 2
done

mount -t proc proc root/proc
mount -t sysfs -o ro sysfs root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs root/dev
for name in null zero full random urandom tty; do
  touch "root/dev/$name"
  mount --bind "/dev/$name" "root/dev/$name"
done
touch root/dev/console
mount --bind "$console" root/dev/console
mkdir root/dev/pts
mount -t devpts -o newinstance,ptmxmode=0666 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx
ln -s null root/dev/kmsg

echo 1 >root/proc/sys/net/ipv4/ip_forward # The machine's own network namespace has this setting.
cd root
pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
exec env -i container=lab /lib/systemd/systemd
