package execute

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
)

// Provider has what Proxmox's API does not show or do.
type Provider interface {
	// MissingHook says why a hook cannot be run, or is "".
	MissingHook(program string) string
	// LacksSnippet is false also if the node's agent cannot tell.
	LacksSnippet(ctx context.Context, node, volume string) bool
	// JudgeRoot and SetAsRoot go to a node's unit for root-only settings.
	JudgeRoot(ctx context.Context, node string, change rootonly.Change) rootonly.Verdict
	SetAsRoot(ctx context.Context, node string, request rootonly.Request) error
}

// find says why something is missing, or returns "".
func (e *Executor) find(ctx context.Context, f step.Find) (string, error) {
	switch f.Kind {
	case step.Hook:
		return e.Provider.MissingHook(f.What), nil
	case step.Snippet:
		return unless(!e.Provider.LacksSnippet(ctx, f.At, f.What), "%s has no snippet %s", f.At, f.What), nil
	case step.ISO:
		isos, err := e.Client.ISOs(ctx, f.At, option.StorageOf(f.What))
		if pve.KindOf(err) == pve.Forbidden {
			return "", nil
		}
		return unless(slices.Contains(isos, f.What), "%s has no ISO %s", f.At, f.What), err
	case step.Bridge:
		bridges, err := e.listed(f, func() ([]string, error) { return e.Client.Bridges(ctx, f.At) })
		return unless(slices.Contains(bridges, f.What), "%s has no bridge %s that the token may use, only %q", f.At, f.What, bridges), err
	case step.Mapping:
		kind := path.Dir(f.What)
		entries, err := e.listed(step.Find{Kind: f.Kind, At: kind, What: f.At + "/" + path.Base(f.What)}, func() (entries []string, _ error) {
			mappings, err := e.Client.Mappings(ctx, kind)
			for _, m := range mappings {
				for _, node := range m.Nodes {
					entries = append(entries, node+"/"+m.Name)
				}
			}
			return entries, err
		})
		return unless(slices.Contains(entries, f.At+"/"+path.Base(f.What)), "%s has no device in the mapping %s", f.At, f.What), err
	case step.Pool:
		pools, err := e.listed(f, func() ([]string, error) { return e.Client.Pools(ctx) })
		return unless(slices.Contains(pools, f.What), "there is no pool %s that the token may see", f.What), err
	case step.Privilege:
		held, err := e.listed(f, func() ([]string, error) {
			permissions, err := e.Client.PermissionsOn(ctx, f.At)
			return slices.Collect(maps.Keys(permissions[f.At])), err
		})
		return unless(slices.Contains(held, f.What), "the token lacks %s on %s", f.What, f.At), err
	}
	return "", fmt.Errorf("no way is known to find a %s", f.Kind)
}

func unless(found bool, format string, args ...any) string {
	if found {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// listing is an answer that many guests share.
type listing struct {
	mu    latch.Mutex
	names []string
	read  time.Time
}

// listed reads a list at most once in Fresh, so that a thousand new guests cost a few requests.
func (e *Executor) listed(f step.Find, read func() ([]string, error)) ([]string, error) {
	entry, _ := e.listings.LoadOrStore(step.Find{Kind: f.Kind, At: f.At}, &listing{})
	l, _ := entry.(*listing)
	l.mu.Lock()
	defer l.mu.Unlock()
	const missingFor = 100 * time.Millisecond // Someone may have added it just now.
	if age := time.Since(l.read); age >= e.Fresh || (age >= missingFor && !slices.Contains(l.names, f.What)) {
		names, err := read()
		if err != nil {
			return nil, err
		}
		l.names, l.read = names, time.Now()
	}
	return l.names, nil
}
