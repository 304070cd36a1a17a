package metrics

import (
	"encoding/json"
	"net/http"
	"net/netip"
)

// targetGroup is an entry of Prometheus's HTTP service discovery.
type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// Discovery lists the agents' metrics endpoints for Prometheus's http_sd_configs.
// A silent agent stays listed, so that its scrape fails. A standby lists none.
func (m *Metrics) Discovery() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		snapshot, _ := m.state.snapshot()
		groups := []targetGroup{}
		for _, agent := range snapshot.Agents {
			// One malformed target would make Prometheus complain at each refresh.
			if address, err := netip.ParseAddrPort(agent.MetricsAddress); err == nil {
				groups = append(groups, targetGroup{[]string{address.String()}, map[string]string{"node": agent.Node}})
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(groups) // the client has gone
	})
}
