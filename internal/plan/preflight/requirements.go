package preflight

import (
	"cmp"
	"strconv"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// What a document names, and someone else has to provide.

// ForNew waits until a node and the token have all that a new guest needs.
func ForNew(c *guest.Context) *step.Outcome {
	want := c.Want
	exec := "VM.GuestAgent.Unrestricted"
	if c.Site.Release == 8 {
		exec = "VM.Monitor"
	}
	return cmp.Or(
		TooManyCPUs(c, want.Node), Hooks(c), Pool(c),
		step.Each(option.Keys(want.Settings), func(key string) *step.Outcome { return ForOption(c, want.Node, key, want.Settings[key]) }),
		onNewGuest(c, exec, "exec", "its health check").If(len(want.Health.Exec) > 0),
		onNewGuest(c, "VM.Snapshot", "snapshot", "its snapshot").If(want.Snapshot.Takes()),
		MayChangeHA(c).If(want.HA != nil), MayMakeRoot(c).If(!c.IsCopy()))
}

// ForOption waits until an option can be given a value.
func ForOption(c *guest.Context, node, key string, value option.Value) *step.Outcome {
	return cmp.Or(privilege(c, "/", "Sys.Modify", "system", key).If(strings.Contains(c.Option(key).Privilege, "Sys.Modify")), OnNode(c, node, key, value))
}

// OnNode waits until a node has the bridge or the resource mapping that an option names.
func OnNode(c *guest.Context, node, key string, value option.Value) *step.Outcome {
	family, _, _ := option.SplitKey(key)
	kind, name := map[string]string{"hostpci": "pci", "usb": "usb", "virtiofs": "dir"}[family], cmp.Or(value["mapping"], value["dirid"])
	if kind == "" || name == "" {
		return bridge(c, node, key, value["bridge"]).If(family == "net")
	}
	return cmp.Or(privilege(c, "/mapping/"+kind+"/"+name, "Mapping.Use", "mappings", key),
		c.Require(step.Find{Kind: step.Mapping, At: node, What: kind + "/" + name}, func(cause string) *step.Outcome {
			return step.Wait(status.Unsupported, "correct "+key+", or add the node under Datacenter > Resource Mappings", "%s", cause)
		}))
}

func bridge(c *guest.Context, node, key, name string) *step.Outcome {
	return c.Require(step.Find{Kind: step.Bridge, At: node, What: name}, func(cause string) *step.Outcome {
		return step.Wait(status.Unsupported, "correct "+key+", or add the bridge under System > Network of that node", "%s", cause)
	}).If(name != "" && c.Cluster.Online(node))
}

// Pool waits for the document's pool.
func Pool(c *guest.Context) *step.Outcome {
	return c.Require(step.Find{Kind: step.Pool, What: c.Want.Pool}, func(cause string) *step.Outcome {
		return step.Wait(status.Unsupported, "correct pool; or as root on "+c.Want.Node+", run: pveum pool add "+c.Want.Pool, "%s", cause)
	}).If(c.Want.Pool != "")
}

// Hooks waits for the document's hooks. A missing afterStart would have a good image rolled back.
func Hooks(c *guest.Context) *step.Outcome {
	return step.Each([]string{c.Want.Hooks.BeforeStop, c.Want.Hooks.AfterStart}, func(program string) *step.Outcome {
		return c.Require(step.Find{Kind: step.Hook, What: program}, func(cause string) *step.Outcome {
			return step.Wait(status.HookFailed, "mend the hook, or take it out of the document", "hook %q: %s", program, cause)
		}).If(program != "")
	})
}

// MaySnapshot waits until the token may take the snapshots that a guest's document asks for.
func MaySnapshot(c *guest.Context) *step.Outcome {
	return privilege(c, "/vms/"+strconv.Itoa(c.Have.VMID), "VM.Snapshot", "snapshot", "its snapshot").If(c.Want.Snapshot.Takes())
}

// MayChangeHA waits until the token may write HA resources.
func MayChangeHA(c *guest.Context) *step.Outcome { return privilege(c, "/", "Sys.Console", "ha", "HA") }

// MayMakeRoot waits until the token may make a container as privileged as the document's is, or is to be.
func MayMakeRoot(c *guest.Context) *step.Outcome {
	privileged := c.Want.Settings["unprivileged"][option.Scalar] == "0" || (c.Have != nil && !c.Have.IsUnprivileged())
	return privilege(c, "/", "Sys.Modify", "system", "the root of a privileged container").If(privileged && c.Want.Type() == option.Container && c.Site.Release > 8)
}

// onNewGuest takes a privilege on the guest's pool for one on the guest.
func onNewGuest(c *guest.Context, name, extra, purpose string) *step.Outcome {
	own, inPool := "/vms", privilege(c, "/pool/"+c.Want.Pool, name, extra, purpose)
	if c.Want.VMID != 0 {
		own += "/" + strconv.Itoa(c.Want.VMID)
	}
	if c.Want.Pool != "" && (inPool == nil || inPool.Runs()) {
		return inPool
	}
	return privilege(c, own, name, extra, purpose)
}

func privilege(c *guest.Context, path, name, extra, purpose string) *step.Outcome {
	return c.Require(step.Find{Kind: step.Privilege, At: path, What: name}, func(cause string) *step.Outcome {
		return step.Wait(status.Forbidden, "run pve-orchestrator init again with --allow "+extra+", and see: pvectl doctor", "%s, which %s needs", cause, purpose)
	})
}
