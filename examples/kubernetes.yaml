# yaml-language-server: $schema=../schema/document.schema.json
#
# A k3s cluster of 3 servers and 6 agents. The image is your own build, with cloud-init, k3s
# and qemu-guest-agent. First: pvectl secret set k3s-token, and install the hooks in hooks/.
kind: Image
name: k3s
match: k3s-*.qcow2
rollout: {maxUnavailable: 2}
---
kind: Profile
name: k3s
node: any
onNewImage: replace
restart: auto
hooks: {beforeStop: drain-node, afterStart: uncordon-node}
persist: [/etc/rancher/node]
config:
  cores: 4
  memory: 8G
  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: k3s, storage: data, size: 10G}
  scsi1: {name: state, storage: data, size: 40G, mp: /var/lib/rancher}
  ide0: {cloudinit: data}
  ipconfig0: gw=192.0.2.1
  cicustom:
    vendor:
      file: snippets/k3s.cloud-config
      vars: {token: {secret: k3s-token}, join: "server: https://192.0.2.41:6443", unit: k3s-agent}
---
kind: VM
name: server
replicas: 3
profile: k3s
vmid: 310
after: [vm/server-1]
health: {tcp: 6443}
config:
  ipconfig0: ip=192.0.2.41-192.0.2.49/24
  cicustom: {vendor: {vars: {unit: k3s}}}
each:
  1: {config: {cicustom: {vendor: {vars: {join: "cluster-init: true"}}}}}
---
kind: VM
name: agent
replicas: 6
profile: k3s
vmid: 320
after: [vm/server]
health: {tcp: 10250}
config:
  memory: 16G
  ipconfig0: ip=192.0.2.50-192.0.2.99/24
