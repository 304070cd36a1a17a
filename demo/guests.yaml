# yaml-language-server: $schema=../schema/document.schema.json
kind: Image
name: web
match: web-*.raw
---
kind: Profile
name: web
onNewImage: replace
health: {timeout: 5s}
config:
  cores: 2
  memory: 2G
  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: web, storage: fast, size: 4G}
  scsi1: {storage: data, size: 10G}
  ide0: {cloudinit: data}
---
{kind: VM, name: web-1, node: pve1, profile: web}
---
{kind: VM, name: web-2, node: pve1, profile: web}
---
# The images arrive on pve1; the agents copy them here.
{kind: VM, name: web-3, node: pve2, profile: web}
---
kind: Image
name: dns
match: dns-*.tar.gz
---
kind: Container
name: dns-1
node: pve1
onNewImage: replace
config:
  rootfs: {image: dns, storage: fast, size: 2G}
  mp0: {name: zones, storage: data, size: 1G, mp: /var/lib/bind}
  net0: name=eth0,bridge=vmbr0,ip=dhcp
