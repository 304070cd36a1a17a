package data_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestDeletingAVolumeEndsWithTheOrchestrator(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a"))
		volume := s.detached()["x"]
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.HasSuffix(request.String(), "/snapshot") {
				s.Crash()
			}
			return next()
		})
		ctx, cancel := context.WithTimeout(s.T.Context(), time.Minute)
		defer cancel()
		// A handler that went on asking would keep the rig's clock, and this call, from moving.
		_, err := bus.Call[api.ActionReply](ctx, s.Conn, api.VerbDelete, rig.On("volume "+volume))
		s.expect(err != nil && len(s.Marked("x")) == 1, "the delete went on after the crash: %v", err)
	})
}
