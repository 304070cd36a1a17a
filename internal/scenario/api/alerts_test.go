package api_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/testkit/shared"
)

const minutesWatched = 58

// scrapeEachMinute returns the values of each series of the Image, as promtool takes them.
func scrapeEachMinute(r *rig.Rig) map[string][]string {
	series := map[string][]string{}
	for range minutesWatched + 1 {
		families, err := r.Metrics.Gather()
		r.Must(err)
		for _, family := range families {
			if metric := family.GetMetric()[0]; strings.Contains(family.GetName(), "_image_") && len(metric.GetLabel()) == 1 {
				series[family.GetName()] = append(series[family.GetName()], fmt.Sprint(metric.GetGauge().GetValue()))
			}
		}
		time.Sleep(time.Minute)
	}
	return series
}

func TestARolloutThatStallsFiresAnAlertWithinTheHour(t *testing.T) {
	promtool := shared.Program(t, "promtool")
	rules, err := filepath.Abs("../../../deploy/prometheus/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	const stalled, halted = "PveOperatorRolloutStalled", "PveOperatorRolloutHalted"
	seldom := rig.Options{Configure: func(config *orchestrator.Config) {
		config.Timing.Survey, config.Timing.Sweep = time.Minute, time.Minute
	}}
	lock := func(r *rig.Rig) { r.Must(r.Sim.SetLock(r.Status("vm a").VMID, "backup")) }
	pause := func(request api.ActionRequest) func(*rig.Rig) {
		return func(r *rig.Rig) { lock(r); r.Do(api.VerbPause, request) }
	}
	for name, c := range map[string]struct {
		image, guest, file, text string
		before                   func(*rig.Rig)
		fires                    string
	}{
		"a hook that fails":     {guest: "hooks: {beforeStop: drain}", fires: stalled},
		"a lock":                {before: lock, fires: stalled},
		"a task that hangs":     {before: func(r *rig.Rig) { r.Sim.SetTaskTime("", 24*time.Hour) }, fires: stalled},
		"no checksum":           {image: "verify: required", fires: stalled},
		"an ambiguous order":    {file: "os-latest.raw", fires: stalled},
		"a halt":                {text: pvesim.WordCrash, fires: halted},
		"a rollout that ends":   {},
		"a pause of everything": {before: pause(api.ActionRequest{All: true})},
		"a pause of the Image":  {before: pause(rig.On("image os"))},
		"a pause of the guest":  {before: pause(rig.On("vm a"))},
		"a closed window":       {image: `rollout: {window: "12:00-13:00"}`},
		"a long soak":           {image: "rollout: {soak: 24h}"},
	} {
		t.Run(name, func(t *testing.T) {
			var series map[string][]string
			rig.Run(t, seldom, func(r *rig.Rig) {
				r.AddHook("drain", "exit 1")
				r.AddImage("pve1", "os-1.raw", "v1")
				follower := "onNewImage: replace\n" + c.guest + "\n"
				r.Converge(image + follower + vm("a", "cores: 1") + follower + vm("b", "cores: 1"))
				r.Apply(c.image + "\n" + image)
				if c.before != nil {
					c.before(r)
				}
				r.AddImage("pve1", cmp.Or(c.file, "os-2.raw"), c.text+" v2")
				series = scrapeEachMinute(r)
			})

			test := fmt.Appendf(nil, "rule_files: [%q]\ntests:\n- interval: 1m\n  input_series:\n", rules)
			for name, values := range series {
				test = fmt.Appendf(test, "  - {series: '%s{job=\"a\", image=\"os\"}', values: %s}\n", name, strings.Join(values, " "))
			}
			want := slices.DeleteFunc([]string{c.fires}, func(alert string) bool { return alert == "" })
			for i, alert := range want {
				want[i] = fmt.Sprintf(`{labels: '{alertname="%s"}', value: 1}`, alert)
			}
			test = fmt.Appendf(test, "  promql_expr_test:\n  - {eval_time: %dm, exp_samples: %s,\n"+
				`     expr: 'group by (alertname) (max_over_time(ALERTS{image="os", alertstate="firing"}[1h]))'}`, minutesWatched, want)
			path := filepath.Join(t.TempDir(), "test.yml")
			if err := os.WriteFile(path, test, 0o600); err != nil {
				t.Fatal(err)
			}
			if output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", path).CombinedOutput(); err != nil {
				t.Errorf("%v: %s\n%s", err, output, test)
			}
		})
	}
}
