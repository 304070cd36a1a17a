package advice

import (
	"net/http"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

var (
	newerImage = way{byHand("add a newer image", func(s *site) { s.publish(3) })}
	olderPin   = way{editOf(osImage, "pin another file", "pin: os-1.raw")}
	allowForce = way{edit("allow shutdown.force in its document", "shutdown: {timeout: 10s, force: true}")}
)

var rolloutTroubles = []trouble{{
	name: "a new image", reason: status.Outdated,
	cause: func(s *site) { s.start("onNewImage: ignore"); s.publish(2) },
	ways:  []way{{run("pvectl rebuild")}},
}, {
	name: "after a rollback", reason: status.Outdated,
	cause: func(s *site) { s.start(); s.publish(2); s.Settle(); s.run("pvectl rollback vm web") },
	ways:  []way{{run("pvectl retry")}},
}, {
	name: "adopted", reason: status.RebuildNeeded,
	cause: func(s *site) { s.seed(first, "web"); s.write(""); s.apply("--adopt"); s.Settle(); s.publish(2) },
	ways:  []way{{run("pvectl rebuild")}},
}, {
	name: "image", reason: status.Paused,
	cause: func(s *site) { s.start(); s.run("pvectl pause image os"); s.publish(2) },
	ways:  []way{{run("pvectl resume")}},
}, {
	name: "the Image itself", reason: status.Paused, ref: osImage,
	cause: func(s *site) { s.write(web); s.start(); s.run("pvectl pause image os"); s.publish(2) },
	ways:  []way{{run("pvectl resume")}},
}, {
	name: "a new image", reason: status.WindowClosed,
	cause: func(s *site) { s.write(osImage, "rollout: {window: 'Wed 02:00-03:00 UTC'}"); s.start(); s.publish(2) },
	ways:  []way{{run("pvectl rebuild")}},
}, {
	name: "a restart", reason: status.WindowClosed,
	cause: func(s *site) {
		s.write(osImage, "rollout: {window: 'Wed 02:00-03:00 UTC'}")
		s.start("restart: auto")
		s.change(" cores: 2")
	},
	ways: []way{{run("pvectl restart")}},
}, {
	name: "a new mount", reason: status.RestartNeeded,
	cause: func(s *site) {
		s.start(cloudInit)
		s.change(" scsi1: {storage: data, size: 1G, mp: /srv}")
		s.publish(2)
	},
	ways: []way{{run("pvectl restart")}},
}, {
	name: "before a rollback", reason: status.ShutdownTimeout,
	cause: func(s *site) {
		s.start("shutdown: {timeout: 10s}")
		s.publish(2, pvesim.WordNoShutdown)
		s.Settle()
		s.run("pvectl rollback vm web")
	},
	ways: []way{
		{allowForce[0], run("pvectl rollback"), bootsVersion1, ends(status.Outdated)},
		{byHand("stop the guest", stop), run("pvectl rollback"), bootsVersion1, ends(status.Outdated)},
	},
}, {
	name: "its group", reason: status.AwaitingTurn,
	cause: func(s *site) {
		s.write(other, "group: db", "vmid: 100")
		s.start("group: db", "vmid: 101")
		s.fail("/100/status/start", "start failed: QEMU exited with code 1")
		s.run("pvectl restart vm other")
		s.Await(other, status.Unhealthy)
		s.run("pvectl restart vm web")
	},
	ways: []way{{run("pvectl describe"), byHand("mend the guest", undo), run("pvectl retry")}},
}, {
	name: "guest", reason: status.RolledBack, cause: func(s *site) { s.start(); s.failOnce() },
	ways: []way{newerImage, olderPin, {run("pvectl retry")}},
}, {
	name: "Image", reason: status.RolledBack, ref: osImage, cause: func(s *site) { s.write(web); s.start(); s.failOnce() },
	ways: []way{newerImage, olderPin, {run("pvectl retry")}},
}, {
	name: "another guest failed", reason: status.RolloutHalted,
	cause: func(s *site) {
		s.write(other, "vmid: 100")
		s.start("vmid: 101")
		s.run("pvectl pause vm web")
		s.failOnce()
		s.run("pvectl resume vm web")
	},
	ways: []way{newerImage, olderPin, {run("pvectl retry")}},
}, {
	name: "neither disk starts", reason: status.RollbackFailed,
	cause: func(s *site) { s.start(); s.fail("/status/start", "kvm: cannot allocate memory"); s.publish(2) },
	ways:  []way{{byHand("mend the guest", undo), run("pvectl retry"), ends(status.RolloutHalted)}},
}, {
	name: "the bad image ignores the shutdown", reason: status.RollbackFailed,
	cause: func(s *site) {
		s.start("shutdown: {timeout: 10s, force: false}")
		s.publish(2, pvesim.WordNoAgent, pvesim.WordNoShutdown)
	},
	ways: []way{{byHand("stop the guest in Proxmox", stop), ends(status.RolledBack)}, append(allowForce, ends(status.RolledBack))},
}, {
	name: "a new guest", reason: status.Unhealthy,
	cause: func(s *site) { s.fail("/status/start", "start failed: QEMU exited with code 1"); s.change() },
	ways:  []way{{byHand("mend the guest", undo), run("pvectl retry")}},
}, {
	name: "before a rebuild", reason: status.ShutdownTimeout,
	cause: func(s *site) { s.publish(2, pvesim.WordNoShutdown); s.start("shutdown: {timeout: 10s}"); s.publish(3) },
	ways:  []way{allowForce, {byHand("mend the guest", stop), run("pvectl retry")}},
}, {
	name: "before a stop", reason: status.ShutdownTimeout,
	cause: func(s *site) {
		s.publish(2, pvesim.WordNoShutdown)
		s.start("shutdown: {timeout: 10s}")
		s.change("state: stopped")
	},
	ways: []way{allowForce, {byHand("mend the guest", stop), run("pvectl retry")}},
}, {
	name: "a rebuild", reason: status.Aborted,
	cause: func(s *site) {
		s.start()
		s.Sim.NextTask("qmstart", pvesim.Fate{Time: 20 * time.Second})
		s.publish(2)
		s.Until("it is being started", func() bool {
			step := s.Status(web).Step
			return step != nil && strings.HasPrefix(step.Summary, "start")
		})
		s.run("pvectl abort vm web")
	},
	ways: []way{{run("pvectl retry")}},
}}

// failOnce publishes a good image, with which the first guest happens not to start.
func (s *site) failOnce() {
	remove := s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if strings.HasSuffix(request.Path, "/status/start") && strings.Contains(string(s.Sim.Head(first, "scsi0")), "version 2") {
			return pvesim.Failure(http.StatusInternalServerError, "start failed: QEMU exited with code 1")
		}
		return next()
	})
	defer remove()
	s.publish(2)
	s.Await(osImage, status.RolledBack)
}
