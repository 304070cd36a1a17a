# yaml-language-server: $schema=../schema/document.schema.json
#
# A database on a Disk, which survives even if the VM is destroyed in the web UI.
# To hand it to another VM, move the scsi1 line there and apply both together.
# The image is your own build, with cloud-init, PostgreSQL and qemu-guest-agent.
kind: Disk
name: pgdata
node: pve1
storage: data
size: 100G
---
kind: Image
name: postgres
match: postgres-17-*.qcow2
verify: required
rollout:
  window: Sat 02:00-06:00 Europe/Berlin
---
kind: VM
name: db-1
node: pve1
onNewImage: replace
shutdown: {timeout: 10m}
health: {exec: [pg_isready, --quiet]}
keepPrevious: 7d
config:
  cores: 4
  memory: 8G
  agent: true
  serial0: socket
  net0: virtio,bridge=vmbr0
  scsi0: {image: postgres, storage: data, size: 10G}
  scsi1: {disk: pgdata, mp: /var/lib/postgresql, iothread: true, discard: on}
  # SSH host keys never travel on a Disk. A volume of the VM's own keeps them.
  scsi2: {name: state, storage: data, size: 1G, mp: /srv}
  ide0: {cloudinit: data}
  ipconfig0: ip=192.0.2.20/24,gw=192.0.2.1
  ciuser: admin
  # Put your own public key here.
  sshkeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
