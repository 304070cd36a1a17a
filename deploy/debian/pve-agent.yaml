name: pve-agent
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: pve-operator <root@localhost>
umask: 0o022
description: |-
  agent of pve-orchestrator on a Proxmox VE node
  Announces the node's images and guest changes, and prepares and copies images.
depends: [systemd, init-system-helpers, xz-utils]
recommends: [bzip2]
contents:
  - {src: "${STAGE}/linux-${ARCH}/pve-agent", dst: /usr/bin/pve-agent, expand: true}
  - {src: "${STAGE}/man/pve-agent.1.gz", dst: /usr/share/man/man1/pve-agent.1.gz, expand: true}
  - {src: deploy/systemd/pve-agent.service, dst: /usr/lib/systemd/system/pve-agent.service}
  - {src: deploy/systemd/pve-agent-root.service, dst: /usr/lib/systemd/system/pve-agent-root.service}
  - {src: deploy/systemd/pve-agent-root.socket, dst: /usr/lib/systemd/system/pve-agent-root.socket}
  - {src: deploy/settings/agent.env, dst: /etc/pve-operator/agent.env, type: config}
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
