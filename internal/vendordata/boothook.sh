#!/bin/sh
# pve-operator: mounts this VM's data volumes, and keeps what must outlast its boot disk.
#
# cloud-init runs this at each boot. The systemd units that it installs run a copy:
#   start   after cloud-init; mounts what it can if cloud-init did not run this
#   save    when accounts, host keys or kept files change, and at shutdown
#   grow    when a drive has grown
set -eu
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C

# The fields are separated by tabs:
#   mount    SERIAL  ext4|xfs  format|keep  own|disk  PATH
#   persist  PATH
settings() {
	cat <<'END_OF_SETTINGS'
@SETTINGS@
END_OF_SETTINGS
}

name=pve-operator-guest
home=/var/lib/$name # on the boot disk: this script, its log, and what the mounts cover
run=/run/$name
label=pve-operator         # of the file systems that this script made
state=.pve-operator        # at a volume's root: what only root may read
filling=.pve-operator-fill # in a volume's shown folder, until it is filled
tab=$(printf '\t')

# Failing

say() { printf 'pve-operator: %s\n' "$*" >&2; }

fail() {
	say "$*"
	exit 1
}

# power_off ends a boot that has failed, before a service can write to the boot disk.
power_off() {
	set +e
	say "powering off, since the data volumes are not all mounted; this is also in $home/log"
	tail -n 20 "$home/log" >/dev/console
	sync
	systemctl poweroff --force --force || poweroff -f
	while :; do sleep 3600; done
}

# lock_all lets a boot without cloud-init go on. Its settings may be out of
# date, and must not keep the guest from starting.
lock_all() {
	set +e
	say "the data volumes are not all mounted, and the paths of the others are locked"
	tail -n 20 "$home/log" >/dev/console
	each mounts lock
}

# Lists and folders

# each LIST COMMAND runs COMMAND for each line of a list in $run.
# It sets path, and for a mount also serial, fs, blank, kind, device and root.
# The lists are mounts, persists, places (both), and volumes (the mounts that passed their check).
each() {
	while IFS=$tab read -r what serial fs blank kind path <&3; do
		if [ "$what" = persist ]; then path=$serial; fi
		device=$run/devices/$serial root=$run/volumes.d/$serial
		"$2" 3<&-
	done 3<"$run/$1"
}

key_of() { printf %s "$1" | sha256sum | cut -c -16; }

# only_root DIR: nobody but root can have made DIR or put anything in it.
only_root() { [ -d "$1" ] && [ ! -L "$1" ] && [ "$(stat -c %u:%A "$1" | tr Ss -x)" = 0:drwx------ ]; }

is_empty() { [ -z "$(find "$1" -mindepth 1 -maxdepth 1 ! -name lost+found ! -name "$state" ! -name "$filling" -print -quit)" ]; }

# A symbolic link on a volume would let a service choose where root mounts or writes.
check_path() {
	real=$(realpath -m -- "$path")
	[ "$real" = "$path" ] || fail "$path leads through a symbolic link to $real; name that path in the document"
	[ "$what" = persist ] || [ -d "$path" ] || [ ! -e "$path" ] || fail "$path is a file in this image; mp must name a folder"
}

# Checking the volumes. Nothing here writes to one.

has_serial() { awk -v serial="$serial" '$2 "" == serial { print $1 }' "$run/drives"; }
note_missing() { [ -n "$(has_serial)" ] || missing=yes; }

# wait_for_drives SECONDS
wait_for_drives() {
	left=$1
	udevadm settle --timeout=120 || true
	while :; do
		lsblk -dnrpo NAME,SERIAL >"$run/drives"
		missing=
		each mounts note_missing
		if [ -z "$missing" ] || [ "$left" = 0 ]; then return; fi
		left=$((left - 1))
		sleep 1
	done
}

# signatures prints each kind of file system, partition table, RAID or volume manager that the device shows.
signatures() {
	# The probes take a device that they cannot read for a blank one.
	size=$(blockdev --getsize64 "$device") || return
	for offset in 0 $((size - 1048576)); do
		dd if="$device" of=/dev/null bs=1M count=1 skip="$offset" iflag=skip_bytes status=none || return
	done
	found=$(wipefs --no-act --noheadings --output TYPE "$device") || return
	if [ -z "$found" ]; then
		probed=0
		blkid -p "$device" >&2 || probed=$?
		[ "$probed" = 2 ] || return
	fi
	echo "$found" | sort -u | xargs
}

is_mounted() { findmnt --source "$(realpath "$device")" >/dev/null; }

# find_problem sets problem to the reason why the volume cannot be mounted, or to nothing.
find_problem() {
	drives=$(has_serial | xargs)
	case $drives in
	'') problem="no drive has that serial; check that the image has a driver for its controller" && return ;;
	*' '*) problem="several drives have that serial ($drives); give the others another" && return ;;
	esac
	ln -sfn "$drives" "$device"
	problem=
	if ! found=$(signatures); then
		problem="$drives cannot be read; check its storage"
	elif [ "$(blockdev --getro "$device")" != 0 ]; then
		problem="$drives is read-only; take ro off the drive"
	elif ! grep -qw "$fs" /proc/filesystems && ! modprobe "$fs"; then
		problem="this image's kernel has no $fs; use another fs or image"
	elif [ -z "$found" ]; then
		if [ "$blank" != format ] || [ "$mode" != boothook ]; then
			problem="$drives shows no file system, and pve-operator formats only volumes that it made; format it as $fs yourself"
		elif ! command -v "mkfs.$fs" >/dev/null; then
			problem="this image has no mkfs.$fs; use another fs or image"
		else
			: >"$device.blank"
		fi
	elif [ "$found" != "$fs" ]; then
		problem="$drives holds $found, not just $fs, and was left as it is; correct fs, or take mp off the volume"
	elif ! is_mounted; then
		# Even a read-only mount notes the errors that it finds, if the device lets it.
		blockdev --setro "$device"
		if mount -t "$fs" -o ro,norecovery "$device" "$run/trial"; then
			umount "$run/trial"
		else
			problem="the $fs on $drives cannot be mounted, and was left as it is; repair it"
		fi
		blockdev --setrw "$device"
	fi
}

check_volume() {
	rm -f "$device.blank"
	find_problem
	if [ -z "$problem" ]; then
		printf 'mount\t%s\t%s\t%s\t%s\t%s\n' "$serial" "$fs" "$blank" "$kind" "$path" >>"$run/volumes"
		return
	fi
	say "cannot mount volume $serial at $path: $problem"
	# Without cloud-init the document may have dropped it, so the others are still mounted.
	[ "$mode" != boothook ] || exit 1
}

# Opening the volumes, out of the services' sight

make_state() {
	if [ ! -e "$root/$state" ] && [ ! -L "$root/$state" ]; then mkdir -m 700 "$root/$state"; fi
	only_root "$root/$state" || fail "$path/$state is not root's alone; remove it, or give it to root with mode 700"
	[ -d "$root/$state/private" ] || mkdir "$root/$state/private"
	# Whoever owns the folder around it could otherwise rename it.
	chattr +i "$root/$state"
}

# find_shown sets shown to the folder that appears at the path.
# An own volume that this script formatted shows "data", which leaves its state out of reach.
find_shown() {
	shown=$root
	if only_root "$root/$state" && [ -e "$root/$state/private/shows-data" ]; then shown=$root/data; fi
}

# plan_fill marks a file system that this script made, and that has never been in use, as one to fill.
plan_fill() {
	find_shown
	[ -d "$shown" ] || mkdir "$shown"
	if ! is_empty "$shown" || [ "$(blkid -p -o value -s LABEL "$device")" != "$label" ]; then return; fi
	recorded=$(owners recorded "$root")
	[ "$recorded" = no ] || return 0
	if [ "$kind" = own ] && [ ! -e "$root/$filling" ]; then
		make_state
		: >"$root/$state/private/shows-data"
		shown=$root/data
		mkdir -p "$shown"
	fi
	[ -d "$shown/$filling" ] || mkdir -m 700 "$shown/$filling"
	sync -f "$root"
}

grow() {
	case $fs in
	ext4) resize2fs "$(realpath "$device")" ;;
	xfs) xfs_growfs -d "$root" ;;
	esac >"$run/grown" 2>&1 || say "the file system at $path did not grow with its drive: $(cat "$run/grown")"
}

open_volume() {
	! mountpoint -q "$root" || return 0
	if [ -e "$device.blank" ]; then
		say "formatting the blank volume $serial as $fs"
		"mkfs.$fs" -q -L "$label" "$device" </dev/null
	elif [ "$fs" = ext4 ] && ! is_mounted; then
		checked=0
		e2fsck -p "$device" >&2 || checked=$?
		# 8 and more: e2fsck could not check it, as when it is older than the file system.
		[ $((checked & 12)) != 4 ] || fail "the ext4 on volume $serial has errors; repair it with e2fsck"
	fi
	mkdir -p "$root" "$root.shown"
	mount -t "$fs" "$device" "$root"
	grow
	plan_fill
	# The guest agent reports only a device's oldest mount, so that must be the one that moves to the path.
	mount --bind "$shown" "$root.shown"
	mount --bind "$root" "$run/trial"
	umount "$root"
	mount --move "$run/trial" "$root"
	if [ "$kind" = disk ] && only_root "$root/$state" && [ -d "$root/$state/private/kept/ssh" ]; then
		say "volume $serial has become a Disk, so the host keys on it are erased"
		find "$root/$state/private/kept/ssh" -type f -exec shred {} +
		rm -r "$root/$state/private/kept/ssh"
	fi
}

# The orchestrator takes a write as the sign that a volume was mounted.
write_to_volume() {
	touch -r "$root" "$root"
	sync -f "$root"
}

# owners VERB ROOT... runs the program below with cloud-init's Python, since
# cloud images have no other tool for extended attributes and ACLs.
owners() {
	"$(command -v python3 || echo /usr/libexec/platform-python)" -I -S - "$@" <<'END_OF_OWNERS'
@OWNERS@
END_OF_OWNERS
}

# Showing them at their paths

# find_original sets original to what the guest has at the path without its volume.
find_original() {
	original=$path
	above=$path
	while [ -n "$above" ]; do
		covered=$home/covered/$(key_of "$above")/content
		if [ "$above" = "$path" ] || [ ! -e "$original" ]; then
			if [ -e "$covered${path#"$above"}" ]; then original=$covered${path#"$above"}; fi
		fi
		above=${above%/*}
	done
}

# copy_original DIR makes DIR, a copy of the original folder that is on disk.
copy_original() {
	find_original
	rm -rf "$1"
	mkdir "$1"
	if [ -d "$original" ]; then
		cp -ax "$original/." "$1" || fail "cannot copy what the image has at $path to its volume; make the volume larger"
	fi
	sync -f "$1"
}

# fill can be cut off at any point, and deletes nothing outside its own folder.
fill() {
	work=$shown/$filling
	only_root "$work" || return 0
	if [ ! -d "$work/copied" ] && is_empty "$shown"; then
		say "filling volume $serial with what the image has at $path"
		# Programs such as initdb want an empty folder. e2fsck makes this one again when it needs it.
		[ ! -d "$shown/lost+found" ] || rmdir --ignore-fail-on-non-empty "$shown/lost+found"
		copy_original "$work/copying"
		mv -T "$work/copying" "$work/copied"
	fi
	if [ -d "$work/copied" ]; then
		find "$work/copied" -mindepth 1 -maxdepth 1 -exec mv -n -t "$shown" {} +
		[ -z "$(ls -A "$work/copied")" ] || fail "volume $serial was used while half filled; remove $filling from it"
		cp -a "$work/copied/." "$shown"
	fi
	# Once the folder has gone the volume counts as filled, so it goes last.
	sync -f "$shown"
	rm -rf "$work"
}

# cover puts an empty, immutable folder in the place of what the boot disk has at the path.
# No service can then write there while the volume is not mounted.
cover() {
	mkdir -p "$path"
	case $path in
	/tmp | /var/tmp | /var/log | /var/log/journal) return ;; # The boot writes here before cloud-init runs.
	esac
	if mountpoint -q "$path" || [ "$(stat -c %d "$path")" != "$(stat -c %d "$home")" ]; then return; fi
	covered=$home/covered/$(key_of "$path")
	if [ ! -e "$covered/content" ]; then
		mkdir -p "$covered"
		printf %s "$path" >"$covered/path"
		mv -T "$path" "$covered/content"
		mkdir "$path"
	fi
	chattr +i "$path" || say "the boot disk's file system cannot lock $path"
}

# uncover_dropped gives back the paths that the document no longer names.
uncover_dropped() {
	for covered in "$home"/covered/*; do
		[ -e "$covered/content" ] || continue
		path=$(cat "$covered/path")
		if grep -qxF -e "$path" "$run/paths"; then continue; fi
		if [ -e "$run/ready" ]; then umount -l "$path" || true; fi
		if [ -d "$path" ]; then chattr -i "$path" || true; fi
		if mv -T "$covered/content" "$path"; then rm -r "$covered"; else say "what the image had at $path stays in $covered"; fi
	done
}

show_volume() {
	find_shown
	fill
	if [ "$(stat -c %d:%i "$shown")" = "$(stat -c %d:%i "$path" 2>/dev/null)" ]; then
		umount "$root.shown" 2>/dev/null || true
		return
	fi
	cover
	mountpoint -q "$root.shown" || mount --bind "$shown" "$root.shown"
	mount --move "$root.shown" "$path"
	say "volume $serial is mounted at $path"
}

# lock keeps services from the path of a volume that is not there.
lock() {
	if [ "$(realpath -m -- "$path")" != "$path" ] || [ -f "$path" ]; then return; fi
	cover
	if ! mountpoint -q "$path" && [ -w "$path" ]; then mount -t tmpfs -o ro,mode=755 none "$path"; fi
}

show() {
	check_path
	if [ "$what" = persist ]; then
		if [ -n "$kept" ]; then show_kept; fi
	elif mountpoint -q "$root"; then
		show_volume
	else
		lock
	fi
}

# Kept paths and host keys. Each has a folder in $kept, on the first own volume.

find_kept() {
	first=$(awk -F "$tab" '$5 == "own" { print $2; exit }' "$run/mounts")
	kept=
	if [ -n "$first" ] && mountpoint -q "$run/volumes.d/$first"; then kept=$run/volumes.d/$first/$state/private/kept; fi
}

make_state_on_first() { [ "$serial" != "$first" ] || make_state; }

# take_kept brings them over from a volume that used to be the first.
take_kept() {
	former=$root/$state/private/kept
	if [ "$kind" != own ] || [ "$serial" = "$first" ] || [ -d "$kept" ]; then return; fi
	if ! only_root "$root/$state" || [ ! -d "$former" ]; then return; fi
	say "moving the kept paths and host keys from volume $serial to $first"
	rm -rf "$kept.new"
	cp -a "$former" "$kept.new"
	sync -f "$kept.new"
	mv -T "$kept.new" "$kept"
	sync -f "$kept"
	rm -rf "$former"
}

# Each boot has a new id. An item that bears the id of this boot disk's last
# boot has been nowhere else since, so the boot disk's copy is not older.
is_current() { [ -s "$item/boot" ] && grep -qxF -e "$(cat "$item/boot")" "$run/boots"; }

mark_current() {
	sync -f "$home"
	cat "$home/boot" >"$item/boot" || say "the first own volume is full; make it larger"
}

# replace NEW OLD leaves one of the two whole, if the power fails.
replace() {
	sync -f "$1"
	mv -T "$1" "$2"
	sync -f "$2"
}

# is_folder: the kept path is a folder. Where neither image nor volume has it yet, a name such as app.conf means a file.
is_folder() {
	if [ -e "$item/content" ]; then
		[ -d "$item/content" ]
	elif find_original && [ -e "$original" ]; then
		[ -d "$original" ]
	else
		case ${path##*/} in *.d) true ;; ?*.?*) false ;; *) true ;; esac
	fi
}

# save_kept copies a kept file to the volume. Files are not mounted, since most programs replace them by renaming.
save_kept() {
	item=$kept/$(key_of "$path")
	if [ ! -e "$path" ] || [ -L "$path" ] || mountpoint -q "$path" || ! is_current; then return; fi
	rm -rf "$item/new"
	cp -a "$path" "$item/new" || {
		say "cannot copy $path to the first own volume; make the volume larger"
		return
	}
	if [ -d "$item/new" ] && [ -e "$item/content" ]; then
		# The folder that was taken for a file is mounted from the next boot on.
		sync -f "$item"
		rm -rf "$item/old"
		mv -T "$item/content" "$item/old"
	fi
	replace "$item/new" "$item/content"
	rm -rf "$item/old"
}

show_kept() {
	item=$kept/$(key_of "$path")
	mkdir -p "$item"
	[ -s "$item/path" ] || printf '%s\n' "$path" >"$item/path"
	if [ ! -e "$item/content" ] && [ -e "$item/old" ]; then mv -T "$item/old" "$item/content"; fi
	save_kept
	if is_folder; then
		rm -f "$item/boot"
		if [ ! -e "$item/content" ]; then
			copy_original "$item/new"
			mv -T "$item/new" "$item/content"
		fi
		[ "$(stat -c %d:%i "$item/content")" != "$(stat -c %d:%i "$path" 2>/dev/null)" ] || return 0
		cover
		mount --bind "$item/content" "$path"
		return
	fi
	find_original
	if [ -e "$item/content" ]; then original=$item/content; fi
	if [ -e "$original" ] && [ "$original" != "$path" ] && { ! is_current || [ ! -e "$path" ]; }; then
		mkdir -p "${path%/*}/"
		cp -aT --remove-destination "$original" "$path"
	fi
	mark_current
	[ -e "$item/content" ] || save_kept
	printf '%s\n' "$path" >>"$run/watched"
}

has_host_keys() {
	for key in /etc/ssh/ssh_host_*_key; do [ -s "$key" ] || return; done
}

save_host_keys() {
	item=$kept/ssh
	has_host_keys || return 0
	if [ -e "$item/keys.tar" ]; then
		is_current || return 0
	else
		# Until cloud-init has made this instance's keys, those here came with the image, and other VMs have them too.
		[ -e /var/lib/cloud/instance/sem/config_ssh ] || return 0
	fi
	(cd /etc/ssh && tar -cf "$run/keys.tar" ssh_host_*)
	if ! cmp -s "$run/keys.tar" "$item/keys.tar"; then
		if install -m 600 "$run/keys.tar" "$item/new"; then replace "$item/new" "$item/keys.tar"; fi
	fi
	rm "$run/keys.tar"
}

restore_host_keys() {
	item=$kept/ssh
	mkdir -p "$item"
	save_host_keys
	if [ -e "$item/keys.tar" ]; then
		if ! is_current || ! has_host_keys; then
			mkdir -p /etc/ssh
			rm -f /etc/ssh/ssh_host_*
			tar -xf "$item/keys.tar" -C /etc/ssh
		fi
		# cloud-init reads its settings again after the boothooks. The link leads nowhere in an image made from this guest.
		echo 'ssh_deletekeys: false' >"$run/cloud.cfg"
		mkdir -p /etc/cloud/cloud.cfg.d
		ln -sf "$run/cloud.cfg" "/etc/cloud/cloud.cfg.d/99-$name.cfg"
	fi
	mark_current
	echo /etc/ssh >>"$run/watched"
}

# Services

# stop_early_services stops those that already use one of the paths, and lists them in $run/early.
# Debian and Ubuntu start none so early, but other systems do.
stop_early_services() {
	find /proc/[0-9]*/cwd /proc/[0-9]*/fd -maxdepth 1 -type l -printf '%p\t%l\n' 2>/dev/null |
		awk -F "$tab" -v list="$run/paths" '
			BEGIN { while ((getline path <list) > 0) paths[path "/"] }
			{ for (path in paths) if (index($2 "/", path) == 1) { split($1, part, "/"); print "/proc/" part[3] "/cgroup" } }' |
		xargs -r grep -hso '[^/]*\.service$' | grep -v -e '^cloud-' -e "^$name" | sort -u >"$run/early"
	grep -v '^systemd-' "$run/early" | xargs -r -d '\n' systemctl stop --
}

# install_unit has systemd run a copy of this script at each boot and shutdown.
install_unit() {
	# Where cloud-init runs after sysinit.target, waiting for it would be a cycle.
	after='cloud-init-network.service cloud-init.service'
	if systemctl is-active --quiet sysinit.target; then after=; fi
	install -m 700 "$0" "$home/script.new"
	mkdir -p /etc/systemd/system/sysinit.target.wants
	cat >"$home/unit.new" <<-EOF
		[Unit]
		Description=Data volumes of pve-operator
		DefaultDependencies=no
		After=local-fs.target systemd-udev-trigger.service $after
		Before=sysinit.target shutdown.target
		Conflicts=shutdown.target
		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStart=/bin/sh $home/script start
		ExecStop=/bin/sh $home/script save
		TimeoutStopSec=10min
	EOF
	replace "$home/script.new" "$home/script"
	# systemd asks for a reload whenever a unit's file has been written.
	cmp -s "$home/unit.new" "/etc/systemd/system/$name.service" || cp "$home/unit.new" "/etc/systemd/system/$name.service"
	ln -sf "../$name.service" /etc/systemd/system/sysinit.target.wants/
	sync -f /etc/systemd/system
}

watch_for_changes() {
	mkdir -p /run/systemd/system /run/udev/rules.d
	for verb in save grow; do
		cat >"/run/systemd/system/$name-$verb.service" <<-EOF
			[Unit]
			Description=Data volumes of pve-operator ($verb)
			After=cloud-init-network.service cloud-init.service
			StartLimitIntervalSec=0
			[Service]
			Type=oneshot
			ExecStart=/bin/sh $home/script $verb
		EOF
	done
	{
		echo '[Path]'
		# The last slash keeps systemd from dropping a path's last space or backslash.
		sed 's/%/%%/g; s|.*|PathChanged=&/|' "$run/watched"
	} >"/run/systemd/system/$name-save.path"
	printf 'ACTION=="change", SUBSYSTEM=="block", ENV{RESIZE}=="1", RUN+="%s start --no-block %s"\n' \
		"$(command -v systemctl)" "$name-grow.service" >"/run/udev/rules.d/90-$name.rules"
	udevadm control --reload || true
	systemctl start --no-block "$name.service" "$name-save.path"
}

# The three jobs

read_settings() {
	settings >"$run/settings"
	awk '$1 == "mount"' "$run/settings" >"$run/mounts"
	awk '$1 == "persist"' "$run/settings" >"$run/persists"
	# In this order a folder comes before what lies within it.
	awk -F "$tab" '{ print $NF FS $0 }' "$run/settings" | sort | cut -f 2- >"$run/places"
	awk -F "$tab" '{ print $NF }' "$run/settings" >"$run/paths"
	printf '/etc/passwd\n/etc/group\n' >"$run/watched"
	: >"$run/volumes"
}

new_boot_id() {
	[ ! -e "$run/boots" ] || return 0
	cat /proc/sys/kernel/random/uuid >"$home/boot.new"
	touch "$home/boot"
	cat "$home/boot" "$home/boot.new" >"$run/boots"
	mv "$home/boot.new" "$home/boot"
}

roots() { awk -F "$tab" -v under="$run/volumes.d/" '{ print under $2 }' "$run/volumes"; }

set_up() {
	if ! mountpoint -q "$run"; then
		# A mount can only be moved out of a private one.
		mount --bind "$run" "$run"
		mount --make-private "$run"
	fi
	mkdir -p "$run/devices" "$run/trial" "$home/covered"
	read_settings
	if [ "$mode" = boothook ]; then
		install_unit
		uncover_dropped
		wait_for_drives 30
	else
		trap lock_all EXIT
		say "cloud-init has not run the vendor data, so the volumes of the last boot are mounted"
		wait_for_drives 5
	fi
	each places check_path
	each mounts check_volume

	new_boot_id
	: >"$run/early"
	[ -e "$run/ready" ] || stop_early_services
	each volumes open_volume
	find_kept
	each volumes make_state_on_first
	# shellcheck disable=SC2046 # Serials have no spaces.
	owners boot $(roots)
	if [ -n "$kept" ]; then
		each volumes take_kept
		restore_host_keys
	fi
	each places show
	each volumes write_to_volume
	sync -f "$home"
	: >"$run/ready"
	trap - EXIT

	if command -v restorecon >/dev/null; then xargs -d '\n' restorecon -iR <"$run/watched" || true; fi
	xargs -r -d '\n' systemctl restart --no-block -- <"$run/early" || true
	watch_for_changes
}

changes() { xargs -d '\n' stat -c %z:%i <"$run/watched" 2>/dev/null || true; }

save() {
	[ -e "$run/ready" ] || return 0
	find_kept
	# systemd does not watch while this runs.
	seen=never
	while [ "$seen" != "$(changes)" ]; do
		seen=$(changes)
		if [ -n "$kept" ]; then
			save_host_keys
			each persists save_kept
		fi
		# shellcheck disable=SC2046 # Serials have no spaces.
		owners save $(roots)
	done
}

mode=${1:-boothook}
[ "$mode" != boothook ] || trap power_off EXIT
mkdir -p "$home" "$run"
chmod 700 "$home" "$run"
exec 9>"$run/lock"
flock 9
if [ ! -e "$run/settings" ] && [ -e "$home/log" ]; then mv "$home/log" "$home/log.old"; fi
exec 2>>"$home/log"

case $mode in
boothook) set_up ;;
start) if [ -e "$run/ready" ]; then save; else set_up; fi ;;
save) save ;;
grow) each volumes grow ;;
esac
