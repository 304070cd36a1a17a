module pve-operator/deploy/grafana/generate

go 1.26.0

require github.com/grafana/grafana-foundation-sdk/go v0.0.22
