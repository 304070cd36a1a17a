# yaml-language-server: $schema=../schema/document.schema.json
#
# Kubernetes workers that share a Profile. They are rebuilt one at a time, and
# each is drained first: see hooks/. ci/publish-image delivers their image,
# which is your own build, with cloud-init, the kubelet and qemu-guest-agent.
kind: Image
name: worker
match: worker-*.qcow2
keep: 3
rollout: {maxUnavailable: 1, soak: 5m}
---
kind: Profile
name: worker
onNewImage: replace
restart: auto
group: workers
hooks: {beforeStop: drain-node, afterStart: uncordon-node}
health: {tcp: 10250}
config:
  cores: 4
  memory: 8G
  agent: true
  tags: [kubernetes]
  serial0: socket
  net0: virtio,bridge=vmbr0
  scsi0: {image: worker, storage: data, size: 40G, discard: on}
  ide0: {cloudinit: data}
  ipconfig0: gw=192.0.2.1
  ciuser: admin
  # Put your own public key here.
  sshkeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
---
kind: VM
name: worker-1
node: pve1
profile: worker
config:
  ipconfig0: ip=192.0.2.31/24
---
kind: VM
name: worker-2
node: pve2
profile: worker
# A guest's keys win, down to sub-keys: this boot disk keeps its image and storage.
config:
  memory: 16G
  scsi0: {size: 80G}
  ipconfig0: ip=192.0.2.32/24
