package metrics

import (
	"encoding/json"
	"net"
	"net/http"
	"net/url"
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
		claims := map[string]int{}
		for _, agent := range snapshot.Agents {
			claims[agent.MetricsAddress]++
		}
		groups := []targetGroup{}
		for _, agent := range snapshot.Agents {
			// Agents that all listen on loopback would have one scraped under every name.
			if address := agent.MetricsAddress; isHostPort(address) && claims[address] == 1 {
				groups = append(groups, targetGroup{[]string{address}, map[string]string{"node": agent.Node}})
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(groups) // the client has gone
	})
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || port == "" {
		return false
	}
	parsed, err := url.Parse("http://" + address)
	return err == nil && parsed.Host == address
}
