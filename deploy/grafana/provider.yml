# Provisions the dashboards. Put this file in /etc/grafana/provisioning/dashboards,
# and the JSON files in the folder that path names.
apiVersion: 1
providers:
  - name: pve-operator
    folder: PVE operator
    type: file
    options:
      path: /var/lib/grafana/dashboards/pve-operator
