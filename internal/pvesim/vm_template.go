package pvesim

import "cmp"

func init() {
	handle("POST "+vmPath+"/template", schema{"disk": text()}, onGuest("VM.Allocate"), (*Cluster).makeVMTemplate)
}

func (c *Cluster) makeVMTemplate(r *request) (any, error) {
	only := r.params["disk"]
	check := func(g *guest) error {
		switch {
		case g.checkLock() != nil:
			return g.checkLock()
		case len(g.snapshots) > 0:
			return fail("unable to create template, because VM contains snapshots")
		case g.config.flag("template") && only == "":
			return fail("you can't convert a template to a template")
		case g.isRunning():
			return fail("you can't convert a VM to template if VM is running")
		}
		return nil
	}
	return r.checkThenFork(kindVM, "qmtemplate", check, func(w *worker, g *guest) error {
		f := g.edit()
		f.config["template"] = "1"
		if err := c.saveVM(g, f); err != nil {
			return err
		}
		for _, d := range drives(f.config) {
			v, err := c.volume(g.node, d.volid())
			if err != nil || d.isCDROM() || isUnusedSlot(d.key) || cmp.Or(only, d.key) != d.key {
				continue
			}
			if v, err = w.makeBase(v); err != nil {
				return err
			}
			d.params["file"] = v.id()
			f.config[d.key] = d.String()
			if err := c.saveVM(g, f); err != nil {
				return err
			}
		}
		return w.work()
	})
}
