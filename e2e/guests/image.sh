#!/bin/sh
# Usage, as root in new mount and PID namespaces: image.sh BASE KIND VERSION OUT
# Turns the tar file of base.sh into a qcow2 cloud image for BIOS. It needs no loop device.
set -eu
base=$1 kind=$2 version=$3 out=$4

work=$(mktemp -d "$out.XXXXXX")
root=$work/root
trap 'umount -Rl "$root" 2>/dev/null; rm -rf --one-file-system "$work"' EXIT
mkdir "$root"
mount -t tmpfs -o mode=755 tmpfs "$root"
tar -xf "$base" -C "$root" --numeric-owner --xattrs --xattrs-include='*'

mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/dev/shm"

inside() { chroot "$root" env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive "$@"; }
put() { install -D -m "${2:-644}" /dev/stdin "$root$1"; }

add_packages() {
	printf '#!/bin/sh\nexit 101\n' | put /usr/sbin/policy-rc.d 755
	inside apt-get update -qq
	inside apt-get install -qq "$@" >/dev/null
	rm "$root/usr/sbin/policy-rc.d"
}

init=/sbin/init
case $kind in
stock) ;;
postgres) add_packages postgresql-17 qemu-guest-agent ;;
server)
	add_packages postgresql-17 qemu-guest-agent
	echo "listen_addresses = '*'" | put /etc/postgresql/17/main/conf.d/listen.conf
	;;
other-ids)
	# These two take the ids that postgres and its groups have in the image above.
	inside adduser --quiet --system --group prometheus
	inside adduser --quiet --system --group redis
	add_packages postgresql-17 qemu-guest-agent
	;;
no-database)
	add_packages postgresql-17 qemu-guest-agent
	echo "shared_preload_libraries = 'not_installed'" | put /etc/postgresql/17/main/conf.d/extension.conf
	;;
drops-table)
	add_packages postgresql-17 qemu-guest-agent
	# The migration ends before the server listens, so no check sees the table first.
	put /etc/systemd/system/postgresql@.service.d/migrate.conf <<-'EOF'
		[Service]
		ExecStartPre=sh -c 'echo "drop table if exists t" | runuser -u postgres -- /usr/lib/postgresql/17/bin/postgres --single -D /etc/postgresql/17/main postgres'
	EOF
	;;
panic) init=/bin/false ;;
worker)
	add_packages qemu-guest-agent
	printf '[Socket]\nListenStream=10250\nAccept=yes\n[Install]\nWantedBy=sockets.target\n' | put /etc/systemd/system/kubelet.socket
	printf '[Service]\nExecStart=-cat /etc/image-version\nStandardOutput=socket\n' | put /etc/systemd/system/kubelet@.service
	inside systemctl --quiet enable kubelet.socket
	;;
*)
	echo "image.sh: there is no kind of image named $kind" >&2
	exit 2
	;;
esac

echo "$kind $version" | put /etc/image-version
echo 'LABEL=cloudimg-rootfs / ext4 rw,discard,errors=remount-ro 0 1' | put /etc/fstab
echo localhost | put /etc/hostname
echo LANG=C.UTF-8 | put /etc/locale.conf
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
: >"$root/etc/machine-id"
rm -f "$root"/etc/ssh/ssh_host_* "$root/var/lib/dbus/machine-id"
inside systemctl --quiet enable systemd-networkd.service

echo 'datasource_list: [NoCloud]' | put /etc/cloud/cloud.cfg.d/90-datasource.cfg

# The rest of these settings spare an emulated processor work that no test looks at.
# The benchmark times a server's first boot, so there cloud-init does all that it does by default.
[ "$kind" = server ] || put /etc/cloud/cloud.cfg.d/90-tests.cfg <<EOF
ssh_genkeytypes: [ecdsa, ed25519]
locale: false
grub_dpkg: {enabled: false}
EOF
printf '[Manager]\nDefaultDeviceTimeoutSec=10min\nDefaultTimeoutStartSec=10min\n' | put /etc/systemd/system.conf.d/slow.conf
inside systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
mkdir -p "$root/etc/systemd/system-generators"
for generator in systemd-ssh-generator systemd-sysv-generator systemd-gpt-auto-generator systemd-hibernate-resume-generator; do
	ln -s /dev/null "$root/etc/systemd/system-generators/$generator"
done
printf 'blacklist %s\n' kvm_amd kvm_intel | put /etc/modprobe.d/no-nesting.conf
inside /usr/lib/systemd/systemd-update-done

put /boot/grub/grub.cfg <<EOF
linux /vmlinuz root=LABEL=cloudimg-rootfs ro init=$init console=ttyS0,115200 loglevel=4 mitigations=off
initrd /initrd.img
boot
EOF
inside grub-mkimage -O i386-pc -o /boot/grub/core.img -p '(hd0,gpt1)/boot/grub' biosdisk part_gpt ext2 normal linux

umount "$root/proc" "$root/dev/shm"

# As in Debian's image, the root is partition 1 and lies last, where it can grow.
disk=$work/disk
truncate -s 2G "$disk"
sfdisk --quiet "$disk" <<EOF
label: gpt
${disk}14: start=2048, size=6144, type=21686148-6449-6E6F-744E-656564454649
${disk}1: start=8192, size=4177920, type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709
EOF
mke2fs -q -t ext4 -L cloudimg-rootfs -d "$root" -E offset=$((8192 * 512)) "$disk" $((4177920 / 2))k

# What grub-install does on a device: the boot sector names sector 2048, and that one names the next.
write_at() { dd of="$disk" seek="$1" oflag=seek_bytes conv=notrunc status=none; }
head -c 440 "$root/usr/lib/grub/i386-pc/boot.img" | write_at 0
write_at $((2048 * 512)) <"$root/boot/grub/core.img"
printf '\000\010' | write_at 92
printf '\001\010' | write_at $((2048 * 512 + 500))

qemu-img convert -f raw -O qcow2 "$disk" "$out"
