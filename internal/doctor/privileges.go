package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/pve"
	"pve-operator/internal/setup"
)

func (run *checkRun) privileges(ctx context.Context, major int) {
	held, err := run.Client.Permissions(ctx)
	if err != nil {
		run.find("privileges", api.VerdictError, "", "%v", err)
		return
	}
	pools, guests, scope := guestPools(held), "/vms", "all guests"
	if len(pools) > 0 {
		guests, scope = "/pool/"+pools[0], "the guests in "+strings.Join(pools, ", ")
	}
	before := len(run.findings)
	for _, need := range setup.Needs(major, run.Pool, pools) {
		path := need.Path
		if path == "/pool" {
			path += "/" + run.Pool // Other pools matter only to documents that name them.
		}
		missing := slices.DeleteFunc(slices.Clone(need.Privileges), func(privilege string) bool { return held.Has(path, privilege) })
		if i := slices.Index(missing, setup.Replicate); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
			defer run.find("privileges", api.VerdictNote, run.grant(path, []string{setup.Replicate}),
				"the token lacks %s on %s, so the rebuild of a replicated guest waits for its job's schedule", setup.Replicate, path)
		}
		switch narrower := pathsBelow(held, path, missing); {
		case len(missing) == 0:
		case len(narrower) > 0 && path != "/":
			run.find("privileges", api.VerdictNote, "", "the token has %s only on %s", strings.Join(missing, ", "), strings.Join(narrower, ", "))
		default:
			run.find("privileges", api.VerdictError, run.grant(path, missing), "the token lacks %s on %s", strings.Join(missing, ", "), path)
		}
	}
	if len(run.findings) == before {
		run.find("privileges", api.VerdictOK, "", "the token may manage %s", scope)
	}
	for _, extra := range setup.Extras {
		path := strings.Replace(extra.Path, "/vms", guests, 1)
		if privilege := extra.On(major); !held.Has(path, privilege) {
			fix := "pve-orchestrator init --allow " + extra.Name
			if !run.madeByInit() {
				fix = run.grant(path, []string{privilege})
			}
			run.find("privileges", api.VerdictNote, fix, "%s would need %s on %s", extra.Purpose, privilege, path)
		}
	}
	if major == setup.OldestMajor && held.Has("/", "Sys.Modify") && held.Has(guests, "VM.Monitor") {
		run.find("privileges", api.VerdictNote, "", "%s", setup.MonitorWarning)
	}

	if existing, err := run.Client.Pools(ctx); err == nil && held.Has("/pool/"+run.Pool, "Pool.Audit") && !slices.Contains(existing, run.Pool) {
		run.find("pool", api.VerdictWarning, "pveum pool add "+run.Pool, "the pool %s, for disks and staging guests, does not exist", run.Pool)
	}
}

// guestPools returns the pools that a token is limited to, if it is.
func guestPools(held pve.Permissions) (pools []string) {
	if held.Has("/vms", "VM.PowerMgmt") {
		return nil
	}
	for _, path := range slices.Sorted(maps.Keys(held)) {
		if pool, ok := strings.CutPrefix(path, "/pool/"); ok && held.Has(path, "VM.PowerMgmt") {
			pools = append(pools, pool)
		}
	}
	return pools
}

// pathsBelow finds where someone granted privileges more narrowly than init does.
func pathsBelow(held pve.Permissions, parent string, privileges []string) (paths []string) {
	for _, path := range slices.Sorted(maps.Keys(held)) {
		lacks := func(privilege string) bool { return !held.Has(path, privilege) }
		if strings.HasPrefix(path, parent+"/") && !slices.ContainsFunc(privileges, lacks) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (run *checkRun) madeByInit() bool {
	return strings.HasPrefix(run.Client.TokenID(), "pve-operator")
}

// grant returns the commands that give the token privileges on a path.
func (run *checkRun) grant(path string, privileges []string) string {
	if run.madeByInit() {
		return "pve-orchestrator init"
	}
	token := run.Client.TokenID()
	user, _, _ := strings.Cut(token, "!")
	role := "GuestOperator" + strings.ReplaceAll(path+"-"+privileges[0], "/", "-")
	line := fmt.Sprintf("pveum role add %[1]s --privs %[2]s && pveum acl modify %[3]s --roles %[1]s --users %[4]s --tokens '%[5]s'",
		role, strings.Join(privileges, ","), path, user, token)
	if path == "/" {
		line += " --propagate 0"
	}
	return line
}
