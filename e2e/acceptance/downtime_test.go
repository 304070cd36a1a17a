package acceptance

import (
	"time"
)

// downtime reports how long a guest is down, from the request to shut down to
// the end of the start. It sets no limit: the figures depend on the node.
func downtime(s *scenario, g *guest) {
	rounds := 2
	if s.simulator != nil {
		rounds = 1
	}
	s.apply(g)
	reported := func() time.Duration {
		s.Helper()
		seconds := s.status(g).DowntimeSeconds
		if seconds <= 0 {
			s.Fatal("status gives no downtime")
		}
		return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond)
	}
	var bare, replace, recreate []time.Duration
	for range rounds {
		began := time.Now()
		_, err := s.admin.Shutdown(s.ctx, g.address, s.patience, false)
		s.must(err)
		_, err = s.admin.Start(s.ctx, g.address)
		s.must(err)
		bare = append(bare, time.Since(began).Round(time.Millisecond))
		time.Sleep(s.stayUp)

		s.do("rebuild", g)
		replace = append(replace, reported())
		s.do("rebuild", g, "--recreate")
		recreate = append(recreate, reported())
	}
	s.Logf("downtime: bare shutdown and start %v, replace %v, recreate %v", bare, replace, recreate)
	s.do("delete", g, "--delete-data")
}
