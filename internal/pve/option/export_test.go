package option

import "cmp"

// EffectSummary says in a few words what Effect answers, for docs/options.md.
func (o *Option) EffectSummary() string {
	if o.CloudInit {
		return "seen at the next start"
	}
	return cmp.Or(o.change.summary, Restart.String())
}

// RootSummary says which values of the option only root@pam may set, where
// that is some but not all of them.
func (o *Option) RootSummary() string { return o.root.summary }
