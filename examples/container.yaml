# yaml-language-server: $schema=../schema/document.schema.json
#
# A container whose root follows the newest template, and whose mount point stays.
# A new root holds only what the template does, so put your software in the template.
kind: Image
name: debian-13-ct
match: debian-13-standard_*_amd64.tar.zst
---
kind: Container
name: dns-1
node: pve1
onNewImage: replace
health: {tcp: 22}
# Applied again to each new root:
# create:
#   password: {secret: dns-root}
#   ssh-public-keys: ssh-ed25519 AAAA… you@example.org
config:
  unprivileged: true
  features: nesting=1
  cores: 1
  memory: 512
  swap: 0
  onboot: true
  rootfs: {image: debian-13-ct, storage: data, size: 4G}
  # Proxmox leaves a mount point out of backups unless told otherwise.
  mp0: {name: zones, storage: data, size: 1G, mp: /var/lib/bind, backup: true}
  net0: name=eth0,bridge=vmbr0,ip=dhcp
