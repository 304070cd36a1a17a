package advice

import (
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
)

// nextOCI is the cause in which a container of one OCI image is offered another, after a person's act.
func nextOCI(image imagetest.OCI, act func(*site)) func(*site) {
	return func(s *site) {
		s.AddOCI("pve1", "root-2.tar", imagetest.OCI{})
		s.start()
		act(s)
		s.AddOCI("pve1", "root-3.tar", image)
	}
}

var (
	addMount = edit(`add to config: (mp1: {.*})`, " $1")
	setLines = byHand(`as root give /etc/pve/lxc/100.conf just these lxc.init.\* and lxc.signal.halt lines: (.*)`, func(s *site) {
		s.Must(s.Sim.SetRawLXC(first, strings.Split(s.said[1], " | ")...))
	})
)

var ociTroubles = []trouble{
	{
		name: "a volume of an OCI image", ref: dns, ways: []way{{addMount}},
		cause: func(s *site) {
			s.AddOCI("pve1", "root-2.tar", imagetest.OCI{Volumes: []string{"/var/lib/dns"}})
			s.refusesChange()
		},
	}, {
		name: "a new volume of an OCI image", reason: status.Unsupported, ref: dns, ways: []way{{addMount}},
		cause: nextOCI(imagetest.OCI{Volumes: []string{"/var/lib/dns"}}, func(*site) {}),
	}, {
		name: "SLAAC for an OCI image", ref: dns, ways: []way{{edit("write (ip6=dhcp)", " net0: name=eth0,bridge=vmbr0,$1")}},
		cause: func(s *site) {
			s.AddOCI("pve1", "root-2.tar", imagetest.OCI{Cmd: []string{"/serve"}})
			s.refusesChange(" net0: name=eth0,bridge=vmbr0,ip6=auto")
		},
	}, {
		name: "another user, and protection", reason: status.Unsupported, ref: dns, ways: []way{{byHand("lift the protection", func(s *site) { s.set("protection", "0") })}, {setLines}},
		cause: nextOCI(imagetest.OCI{User: "web"}, func(s *site) { s.set("protection", "1") }),
	}, {
		name: "another user, and no way back", reason: status.ImageMissing, ref: dns,
		cause: nextOCI(imagetest.OCI{User: "app"}, func(s *site) { s.RemoveFile("pve1", "local:vztmpl/root-2.tar") }),
		ways:  []way{{byHand("put that file back", func(s *site) { s.AddOCI("pve1", "root-2.tar", imagetest.OCI{}) })}, {setLines}},
	},
}
