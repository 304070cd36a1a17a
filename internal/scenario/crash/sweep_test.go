package crash

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

var (
	writeShare = flag.Float64("writes", 0.004, "share of the cases at writes to run")
	readShare  = flag.Float64("reads", 0.001, "share of the cases at reads to run")
	seed       = flag.Uint64("seed", 1, "picks the cases")
	// takesAll runs every operation, and kills each reassignment: sampling would seldom
	// meet the moment at which a volume is in no config.
	takesAll = true
)

var tally struct{ possible, atWrites, atReads, notMet, barrages, harmsInBarrages int }

func TestMain(m *testing.M) {
	code := m.Run()
	fmt.Printf("ran %d of %d cases with one harm each: %d at writes and %d at reads; in %d more the request did not come again\n",
		tally.atWrites+tally.atReads, tally.possible, tally.atWrites, tally.atReads, tally.notMet)
	fmt.Printf("ran %d cases that harm every write or reassignment, with %d harms\n", tally.barrages, tally.harmsInBarrages)
	os.Exit(code)
}

func TestOperation(t *testing.T) {
	for i, op := range operations {
		t.Run(op.name, func(t *testing.T) {
			want := op.run(t, spare, nil)
			if t.Failed() {
				return
			}
			for _, harms := range [][2]harm{{fail, loseReply}, {crashBefore, crashBlind}} {
				t.Run(fmt.Sprintf("every write/%s then %s", harms[0], harms[1]), func(t *testing.T) {
					tally.harmsInBarrages += len(op.run(t, barrage(harms[0], harms[1]), &want).harms)
					tally.barrages++
				})
			}
			if scheme, count := breakReassignments(want.tasks); count > 1 {
				t.Run("every reassignment/"+string(killTask), func(t *testing.T) {
					tally.harmsInBarrages += len(op.run(t, scheme, &want).harms)
					tally.barrages++
				})
			}
			op.sweep(t, &want, rand.New(rand.NewPCG(*seed, uint64(i))))
		})
	}
	if names := unreached(t); len(names) > 0 && takesAll && flag.Lookup("test.run").Value.String() == "" {
		t.Errorf("no operation comes to the stages %q; add one to operations_test.go", names)
	}
}

// sweep runs the operation once for each harm at each request of the unharmed run.
func (op operation) sweep(t *testing.T, want *outcome, random *rand.Rand) {
	for _, at := range want.points {
		share, ran := *readShare, &tally.atReads
		if at.isWrite {
			share, ran = *writeShare, &tally.atWrites
		}
		for _, h := range op.harmsAt(at, want.tasks[at] != "") {
			always := takesAll && h == killTask && reassignment.MatchString(want.tasks[at])
			if tally.possible++; random.Float64() >= share && !always {
				continue
			}
			t.Run(string(h)+"/"+strings.ReplaceAll(at.String(), "/", "."), func(t *testing.T) {
				if len(op.run(t, once(h, at), want).harms) > 0 || t.Failed() {
					*ran++
				} else {
					tally.notMet++ // A read on a timer does not always fall between the same two writes.
				}
			})
		}
	}
}

func (op operation) harmsAt(at point, beginsTask bool) []harm {
	harms := []harm{fail, loseReply, crashBefore, crashAfter}
	if at.isWrite {
		harms = append(harms, crashBlind, refuse)
		if op.command.verb == "" { // A command that has not begun goes with the store.
			harms = append(harms, loseStore)
		}
	}
	if beginsTask {
		harms = append(harms, killTask)
	}
	return harms
}
