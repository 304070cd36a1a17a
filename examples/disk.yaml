# yaml-language-server: $schema=../schema/document.schema.json
#
# A database on a Disk, which survives even if the VM is destroyed in the web UI.
# To hand it to another VM, move the scsi1 line there and apply both together.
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
  scsihw: virtio-scsi-single
  boot: order=scsi0
  net0: virtio,bridge=vmbr0
  scsi0: {image: postgres, storage: data, size: 10G}
  # The drive's serial is the Disk's name: lsblk -o NAME,SERIAL shows it.
  scsi1: {disk: pgdata, iothread: true, discard: on}
  ide0: {cloudinit: data}
  ipconfig0: ip=192.0.2.20/24,gw=192.0.2.1
