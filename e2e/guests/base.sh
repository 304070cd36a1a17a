#!/bin/sh
# Usage, as root: base.sh OUT
# Writes a tar file of a Debian 13 system with what Debian's genericcloud image has.
set -eu
out=$1

packages=linux-image-cloud-amd64,initramfs-tools,zstd,grub-pc-bin,systemd-sysv,systemd-resolved,udev,dbus,libpam-systemd
packages=$packages,cloud-init,cloud-guest-utils,netplan.io,iproute2,openssh-server,sudo,e2fsprogs,xfsprogs,fdisk,procps

# Guests reach no mirror, so each carries the packages that an image or its cloud-init may install.
# shellcheck disable=SC2016 # The guest's shell expands these.
export MIRROR_SCRIPT='
	set -eu
	mkdir -p /var/local/mirror/partial
	cd /var/local/mirror
	apt-get install -qq --download-only -o Dir::Cache::archives="$PWD" nginx postgresql-17 qemu-guest-agent
	rm -r partial lock
	for deb in *.deb; do
		name=$(echo "$deb" | tr % _)
		[ "$name" = "$deb" ] || mv "$deb" "$name"
		dpkg-deb --field "$name"
		printf "Filename: ./%s\nSize: %s\nSHA256: %s\n\n" "$name" "$(stat -c %s "$name")" "$(sha256sum <"$name" | cut -c -64)"
	done >Packages
	echo "deb [trusted=yes] file:/var/local/mirror ./" >/etc/apt/sources.list
'

# shellcheck disable=SC2016 # mmdebstrap gives each hook the root as $1.
mmdebstrap --quiet --mode=root --variant=apt --format=tar --architectures=amd64 --include="$packages" \
	--aptopt='APT::Install-Recommends "false"' \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*/*' \
	--customize-hook='chroot "$1" sh -c "$MIRROR_SCRIPT"' \
	trixie "$out" http://deb.debian.org/debian
