# yaml-language-server: $schema=../schema/document.schema.json
#
# Ubuntu's signed cloud image is tried in a throwaway VM, serves in staging for
# three days, and then goes to production, a canary first.
#
# First put Canonical's key for cloud images beside this file, and compare its
# fingerprint with the one that Ubuntu publishes:
#
#   key=D2EB44626FDDC30B513D5BB71A5D6C4C7DB87C81
#   gpg --keyserver hkps://keyserver.ubuntu.com --recv-keys $key
#   gpg --export --armor $key >examples/ubuntu-cloud.asc
#
# snapshot needs a storage that can take one, here local-zfs, and the right that
# "pve-orchestrator init --allow snapshot" grants.
#
# Production has no file at first. To give it staging's without the three days:
#
#   pvectl promote image ubuntu-production
kind: Image
name: ubuntu-staging
match: ubuntu-24.04-server-cloudimg-amd64.img
verify: signed
source:
  url: https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img
  checksumURL: https://cloud-images.ubuntu.com/releases/noble/release/SHA256SUMS
  signatureURL: https://cloud-images.ubuntu.com/releases/noble/release/SHA256SUMS.gpg
  key: {file: ubuntu-cloud.asc}
  every: 24h
test: {profile: shop}
---
kind: Image
name: ubuntu-production
from: {image: ubuntu-staging, after: 3d}
rollout: {soak: 10m}
---
# The test guest is made from this, with a blank volume and an address of its own.
kind: Profile
name: shop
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
  scsi0: {image: ubuntu-staging, storage: local-zfs, size: 10G, discard: on}
  scsi1: {name: www, storage: local-zfs, size: 20G, mp: /var/www, discard: on}
  scsi2: {cloudinit: local-zfs}
  ipconfig0: ip=dhcp
  ciuser: admin
  # Put your own public key here.
  sshkeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
  cicustom:
    vendor: {file: snippets/web.cloud-config}
---
kind: Profile
name: shop-production
profile: shop
# "pvectl rollback vm NAME --data" can then undo what a new image did to /var/www.
snapshot: true
config:
  scsi0: {image: ubuntu-production}
---
{kind: VM, name: shop-staging, node: pve1, profile: shop}
---
{kind: VM, name: shop-1, node: pve1, profile: shop-production}
---
{kind: VM, name: shop-2, node: pve2, profile: shop-production, canary: true}
