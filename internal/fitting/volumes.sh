# Added by pve-orchestrator. This runs before services start, and again after they stop.
# It writes only in folders that were made for it, and makes none on a volume.
set -eu
home=/etc/pve-operator-guest
keys=.ssh-host-keys-$(cat $home/vmid)

# A service may own the volume, and so put a link in a folder's place at any time.
enter() { [ -d "$1" ] && cd -P "$1" && [ "$(pwd -P)" = "$1" ]; }

# Only a volume that was made with the container has this folder, until its first start.
take_owner() {
	enter "$1/.pve-operator-owner" || return 0
	owner=$(stat -c %u:%g .) mode=$(stat -c %a .)
	cd "$1"
	if [ "$(stat -c %u .)" = 0 ]; then
		chmod "$mode" .
		chown "$owner" .
	fi
	rmdir .pve-operator-owner
}

# Each file arrives by a rename, so a power cut leaves no half of a key.
copy_keys() {
	for key in "$1"/ssh_host_*; do
		if [ -f "$key" ] && [ ! -L "$key" ]; then
			rm -f "$2/.arriving"
			cp -p "$key" "$2/.arriving"
			sync "$2/.arriving"
			mv -fT "$2/.arriving" "$2/${key##*/}"
		fi
	done
}

restore_keys() {
	if [ "$(stat -c %u:%a .)" != 0:700 ]; then
		echo "others than root could write to $PWD, so the host keys are new" >&2
	elif [ -d /etc/ssh ]; then
		copy_keys . /etc/ssh
	fi
}

# A chown -R of the volume may have given the folder away.
save_keys() {
	chown 0:0 .
	chmod 00700 .
	copy_keys /etc/ssh .
	for key in ssh_host_*; do
		[ -f "/etc/ssh/$key" ] || [ ! -d /etc/ssh ] || rm -f "./$key"
	done
}

if [ ! -e $home/started ]; then
	while IFS= read -r mount; do
		take_owner "$mount"
		if enter "$mount/$keys"; then restore_keys; fi
	done <$home/mounts
	: >$home/started
fi
while IFS= read -r mount; do
	if enter "$mount/$keys" && [ -w . ]; then save_keys; fi
done <$home/mounts
