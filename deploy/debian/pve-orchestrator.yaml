name: pve-orchestrator
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: pve-operator <root@localhost>
umask: 0o022
description: |-
  rebuilds Proxmox VE guests from new images, and keeps their data
  Takes documents over NATS, and makes the cluster match them.
depends: [systemd, init-system-helpers]
recommends: [pvectl]
contents:
  - {src: "${STAGE}/linux-${ARCH}/pve-orchestrator", dst: /usr/bin/pve-orchestrator, expand: true}
  - {src: "${STAGE}/man/pve-orchestrator.1.gz", dst: /usr/share/man/man1/pve-orchestrator.1.gz, expand: true}
  - {src: deploy/systemd/pve-orchestrator.service, dst: /usr/lib/systemd/system/pve-orchestrator.service}
  - {src: deploy/systemd/pve-orchestrator.sysusers, dst: /usr/lib/sysusers.d/pve-orchestrator.conf}
  - {src: deploy/systemd/pve-orchestrator.tmpfiles, dst: /usr/lib/tmpfiles.d/pve-orchestrator.conf}
  - {src: deploy/settings/orchestrator.env, dst: /etc/pve-operator/orchestrator.env, type: config}
  - {src: docs/*.md, dst: /usr/share/doc/pve-orchestrator/docs/}
  - {src: examples, dst: /usr/share/doc/pve-orchestrator/examples, type: tree}
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
