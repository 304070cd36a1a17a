# yaml-language-server: $schema=../schema/document.schema.json
#
# A Talos node that installs itself from an ISO. The installed system is data:
# a newer ISO only changes the medium, and Talos is upgraded with talosctl.
kind: Image
name: talos
match: metal-amd64.iso
# Every release has the same file name, so the last to arrive is the newest.
order: arrival
---
kind: VM
name: talos-1
node: pve1
state: running
config:
  cores: 4
  cpu: x86-64-v2-AES
  memory: 4G
  balloon: 0
  ostype: l26
  machine: q35
  bios: ovmf
  efidisk0: {storage: data, efitype: 4m}
  scsihw: virtio-scsi-pci
  scsi0: {storage: data, size: 40G, discard: on}
  ide2: {cdrom: talos}
  # The blank disk does not boot, so the first start falls through to the ISO.
  boot: order=scsi0;ide2
  net0: virtio,bridge=vmbr0
