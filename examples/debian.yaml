# yaml-language-server: $schema=../schema/document.schema.json
#
# A Debian VM whose boot disk follows the newest cloud image, and whose data stays.
# Copy an image into a storage's import folder to start a rollout.
kind: Image
name: debian-13
match: debian-13-genericcloud-amd64-*.qcow2
---
kind: VM
name: web-1
node: pve1
onNewImage: replace
health: {http: /, timeout: 10m}
config:
  cores: 2
  memory: 2G
  ostype: l26
  onboot: true
  # The stock image has no guest agent, so the snippet installs it.
  agent: true
  serial0: socket
  net0: virtio,bridge=vmbr0
  # Disposable: each new image replaces it.
  scsi0: {image: debian-13, storage: data, size: 10G, discard: on}
  # Formatted once, and mounted on each new boot disk. It keeps the SSH host keys too.
  scsi1: {name: www, storage: data, size: 20G, mp: /var/www, discard: on}
  scsi2: {cloudinit: data}
  ipconfig0: ip=dhcp
  ciuser: admin
  # Put your own public key here.
  sshkeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
  # Vendor data adds to the user and keys above; user data would replace them.
  cicustom:
    vendor: {file: snippets/web.cloud-config}
