# yaml-language-server: $schema=../schema/document.schema.json
#
# A container with a folder and a device of its node. Only root may allow those, so first
# put these lines in /etc/pve-operator/root.allow on pve1:
#
#   path /srv/media
#   device /dev/net/tun
#   feature keyctl
kind: Image
name: debian-13-media
match: debian-13-standard_*_amd64.tar.zst
---
kind: Container
name: media
node: pve1
onNewImage: replace
config:
  features: nesting=1,keyctl=1
  memory: 1024
  rootfs: {image: debian-13-media, storage: data, size: 4G}
  # Proxmox leaves a bind mount out of backups, and does not migrate a container that has one.
  mp0: {volume: /srv/media, mp: /media, ro: true}
  dev0: /dev/net/tun
  net0: name=eth0,bridge=vmbr0,ip=dhcp
