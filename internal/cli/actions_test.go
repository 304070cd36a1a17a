package cli

import (
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/spec"
)

func TestCommandLinesBecomeRequests(t *testing.T) {
	for line, want := range map[string]string{
		"rebuild VM web --recreate --yes":           `{"kind":"vm","name":"web","recreate":true}`,
		"rollback image debian -y":                  `{"kind":"image","name":"debian"}`,
		"restart ct/dns":                            `{"kind":"container","name":"dns"}`,
		"retry vms web":                             `{"kind":"vm","name":"web"}`,
		"abort vm web --yes":                        `{"kind":"vm","name":"web"}`,
		"pause --all":                               `{"all":true}`,
		"resume disk pgdata":                        `{"kind":"disk","name":"pgdata"}`,
		"release --all":                             `{"all":true}`,
		"delete vm web --keep-data -y":              `{"kind":"vm","name":"web","keepData":true}`,
		"delete volume data:104/vm-104-disk.raw -y": `{"kind":"volume","name":"data:104/vm-104-disk.raw"}`,
		"export 120 121 120":                        `{"vmids":[120,121]}`,
		"export --all":                              `{"all":true}`,
		"events vm web -n 5":                        `{"kind":"vm","name":"web","limit":5}`,
		"dump":                                      `{}`,
	} {
		t.Run(line, func(t *testing.T) {
			s := newStage(t)
			s.run(line).expect(t, 0)
			if got := s.received(api.Verb(strings.Fields(line)[0])); got != want {
				t.Errorf("sent %s, want %s", got, want)
			}
		})
	}
}

func TestDoubtfulCommandLinesSendNothing(t *testing.T) {
	t.Setenv("PVECTL_YES", "true")
	s := newStage(t)
	for line, says := range map[string]string{
		"delete vm web":     "add --yes",
		"rebuild vm web":    "add --yes",
		"rollback vm web":   "add --yes",
		"delete vm -y":      "give a kind",
		"delete vm/ -y":     "the name is empty",
		"delete vm a b -y":  `unexpected argument "b"`,
		"delete --all -y":   "unknown flag",
		"rebuild disk a -y": "give vm, container or image",
		"pause":             "give a kind",
		"pause vm a --all":  "not both",
		"export":            "either vmids or --all",
		"export web":        "not a vmid",
		"get -o xml":        "give json, yaml or text",
		"aply":              "Did you mean this?",

		"delete vm web --keep-data --delete-data -y": "not both",
	} {
		s.run(line).expect(t, 1, says)
		if got := s.received(api.Verb(strings.Fields(line)[0])); got != "" {
			t.Errorf("%s sent %s", line, got)
		}
	}
}

func TestOnlyAYesConfirms(t *testing.T) {
	for answer, code := range map[string]int{"y\n": 0, " YES\r\n": 0, "\n": 1, "": 1, "n\n": 1, "yes please not\n": 1} {
		s := newStage(t, resource(spec.KindVM, "web", status.Converged, api.Status{VMID: 104, Node: "pve2"}))
		atTerminal := func(a *App) { a.in, a.interactive = strings.NewReader(answer), true }
		(<-s.start(atTerminal, "delete vm web --delete-data")).expect(t, code, "destroy vm web and all its data, for good (104 on pve2)")
		if sent := s.received(api.VerbDelete) != ""; sent != (code == 0) {
			t.Errorf("after %q, sent = %v", answer, sent)
		}
	}
}

func TestCompletionOffersKindsAndNames(t *testing.T) {
	s := newStage(t, vm("web", status.Converged))
	(<-start(t, "", nil, "__complete", "rebuild", "")).expect(t, 0, "vm\ncontainer\n")
	(<-start(t, "", nil, "__complete", "rebuild", "--nats-url", s.server.URL(), "vm", "")).expect(t, 0, "web\n")
	(<-start(t, "", nil, "completion", "bash")).expect(t, 0, "__start_pvectl")
	(<-start(t, "", nil, "--version")).expect(t, 0, "pvectl 0.")
}
