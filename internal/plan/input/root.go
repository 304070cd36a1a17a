package input

import (
	"fmt"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
)

// RootVerdict returns what a node says to a change that no token may make.
func (in *Input) RootVerdict(node string, change rootonly.Change) (rootonly.Verdict, *step.Outcome) {
	if change.KindOf() == "" {
		return rootonly.Verdict{Cause: "no list can allow that"}, nil
	}
	query := step.AskRoot{Node: node, Change: change}
	verdict, known := in.Answers.Verdicts[query.Key()]
	return verdict, step.Run(query, "ask whether %s allows %s", node, change.Key).If(!known)
}

// RootNeeded waits unless a guest's node would give an option this value.
func (in *Input) RootNeeded(g *cluster.Guest, key string, to option.Value) *step.Outcome {
	change := g.RootChange(key, to)
	verdict, query := in.RootVerdict(g.Node, change)
	if query != nil || verdict.Allows() {
		return query
	}
	arguments := "--delete " + key
	if o, _ := option.For(g.Type).Lookup(key); o.Format(to) != "" {
		arguments = "--" + key + " " + shellQuote(o.Format(to))
	}
	next := fmt.Sprintf("as root on %s, run: %s set %d %s", g.Node, g.Tool(), g.VMID, arguments)
	switch {
	case change.KindOf() == "":
		return step.Wait(status.RootNeeded, next, "only root@pam may change %s", key)
	case verdict.Unfit:
		next = verdict.Next
	case verdict.Next != "":
		next = verdict.Next + "; or " + next
	}
	return step.Wait(status.RootNeeded, next, "only root@pam may change %s, and %s", key, verdict.Cause).Polling()
}

// shellQuote is for a line that a person pastes. syntax.Quote may choose double quotes, in which an interactive shell expands "!".
func shellQuote(text string) string {
	plain := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("_-./:=,@+", r)
	}
	if strings.TrimFunc(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
