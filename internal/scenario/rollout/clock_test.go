package rollout

import (
	"net/http"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
)

// asIfTheClockWentBack moves the times in a guest's notes a year on, and starts over from them.
func (f *fleet) asIfTheClockWentBack(ref string) {
	f.T.Helper()
	f.Settle()
	path := f.path(ref, "config")
	text, m, err := mark.Split(f.Guest(ref).Config["description"])
	f.Crash()
	f.Must(err)
	m.Served = time.Now().AddDate(1, 0, 0)
	for i := range m.Blocked {
		m.Blocked[i].At = m.Served
	}
	if m.Failure != nil {
		m.Failure.At = m.Served
	}
	f.AsRoot(http.MethodPut, path, "description", mark.Join(text, m))
	f.Restart()
	f.Settle()
}

func TestCommandsWorkAfterTheClockIsSetBack(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.rolledOut(f.publish(2))
		f.asIfTheClockWentBack("vm a")

		f.do(api.VerbRollback, "vm a")
		f.want("vm a", status.Outdated)
		f.wantServing(1, "vm a")

		f.asIfTheClockWentBack("vm a")
		f.do(api.VerbRetry, "vm a")
		f.want("vm a", status.Converged)
		f.wantServing(2, "vm a")

		// The retry is a year ahead now, and must not pass for the answer to a later failure.
		f.publish(3, "sim:no-agent")
		f.want("vm a", status.RolledBack)
		f.wantServing(2, "vm a")

		f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
		f.AwaitGone("vm a")
	})
}
