# yaml-language-server: $schema=../schema/document.schema.json
#
# A container that follows a tag on Docker Hub, and keeps its data through each new image.
# It needs Proxmox VE 9.1 or later.
kind: Image
name: uptime-kuma
source:
  oci: louislam/uptime-kuma:2
  every: 6h
  # For a private image, or a higher rate limit. Store USER:PASSWORD with: pvectl secret set hub
  # auth: {secret: hub}
keep: 2
---
kind: Container
name: uptime
node: pve1
onNewImage: replace
health: {tcp: 3001}
config:
  unprivileged: true
  cores: 1
  memory: 1024
  onboot: true
  rootfs: {image: uptime-kuma, storage: data, size: 4G}
  mp0: {name: state, storage: data, size: 2G, mp: /app/data, backup: true}
  net0: name=eth0,bridge=vmbr0,ip=dhcp
