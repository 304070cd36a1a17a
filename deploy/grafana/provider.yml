# Provisions the dashboards. Put this file in /etc/grafana/provisioning/dashboards,
# and the JSON files beside it in the folder below.
apiVersion: 1
providers:
  - name: pve-operator
    folder: PVE operator
    type: file
    options:
      path: /var/lib/grafana/dashboards/pve-operator
