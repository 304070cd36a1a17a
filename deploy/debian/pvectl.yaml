name: pvectl
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: pve-operator <root@localhost>
umask: 0o022
description: |-
  command line of pve-orchestrator
  Plans and applies documents, and shows how guests and rollouts stand.
contents:
  - {src: "${STAGE}/linux-${ARCH}/pvectl", dst: /usr/bin/pvectl, expand: true}
  - {src: "${STAGE}/man/pvectl.1.gz", dst: /usr/share/man/man1/pvectl.1.gz, expand: true}
  - {src: "${STAGE}/completion/bash", dst: /usr/share/bash-completion/completions/pvectl, expand: true}
  - {src: "${STAGE}/completion/zsh", dst: /usr/share/zsh/vendor-completions/_pvectl, expand: true}
  - {src: "${STAGE}/completion/fish", dst: /usr/share/fish/vendor_completions.d/pvectl.fish, expand: true}
