package diff

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// passwordPrint is all that tells a changed password, since Proxmox reads one back as asterisks.
func (p *Diff) passwordPrint(text string) string {
	return stored.Fingerprint(p.Site.Installation, p.Ref.String(), p.Have.UUID(), text)
}

// cryptHash matches what Proxmox takes for a password that is hashed already.
var cryptHash = regexp.MustCompile(`^\$(?:[156]|2[ay])(\$.+){2}`)

// salt stays the same for a VM, where Proxmox would draw one at each write. The hash is part of
// cloud-init's instance id, so sending a password again would repeat the first boot. Windows takes none.
func (p *Diff) salt(password string) string {
	if cryptHash.MatchString(password) || strings.HasPrefix(p.Setting("ostype")[option.Scalar], "w") {
		return ""
	}
	return p.passwordPrint("")[:16]
}

func (p *builder) compareCloudInit() {
	const key = cluster.PasswordKey
	switch has, want := p.Have.Config[key] != "", p.Want.Password; {
	case want != nil:
		text, missing := p.Reveal(want)
		p.hold(missing)
		p.Next.Managed[key], p.Polls = nil, p.Polls || want.Name != "" // Nothing tells us that a secret's file changed.
		if text != "" && (!has || p.passwordPrint(text) != p.State.Password) {
			p.change(key, "", Hidden, status.Live, "")
			p.batch.Set[key], p.batch.Salt = text, p.salt(text)
		}
	case has && p.Have.Mark.Managed.Has(key):
		p.Next.Managed[key] = nil
		p.change(key, Hidden, "", status.Live, "")
		p.batch.Delete = append(p.batch.Delete, key)
	}

	// A new drive lets a reboot from inside the guest find the new data too.
	p.State.CloudInitStale = p.State.CloudInitStale && p.Have.Running && p.Have.HasCloudInit()
	if p.State.CloudInitStale {
		refresh := step.Run(step.RefreshCloudInit{On: p.On()}, "write the cloud-init drive of %s anew", p.Have)
		p.queue(nil, edit{rank: rankOptions, key: "cloud-init drive", step: refresh.Then(func(s *stored.GuestState) { s.CloudInitStale = false })})
	}
}

// MissingPassword sets the password of a guest that has none, and nothing else.
func (p *Diff) MissingPassword() *step.Outcome {
	const key = cluster.PasswordKey
	text := p.batch.Set[key]
	update := step.Setting(p.Have, key, text)
	update.Salt = p.batch.Salt
	return step.Run(update, "set %s on %s", key, p.Have).Then(p.afterBatch([]string{key})).If(text != "" && p.Have.Config[key] == "")
}

// afterBatch remembers what Proxmox will not show of the settings written.
func (p *Diff) afterBatch(keys []string) func(*stored.GuestState) {
	var unseen []string
	var cloudInit bool
	reverted := p.batch.Revert
	for _, key := range keys {
		o, known := option.For(p.Have.Type).Lookup(key)
		if !known || !p.Have.Running || slices.Contains(reverted, key) {
			continue
		}
		cloudInit = cloudInit || o.CloudInit
		if key == "cicustom" && cloudinit.OnlyEndsFormatting(p.Have.Value(key), cluster.ReadOption(p.Have.Type, key, p.batch.Set[key])) {
			continue
		}
		if o.CloudInit || key == "hostname" || o.Effect(p.Have.Value(key), cluster.ReadOption(p.Have.Type, key, p.batch.Set[key]), p.Have.Config) == option.Restart {
			unseen = append(unseen, key)
		}
	}
	var password string
	if p.batch.Set[cluster.PasswordKey] != "" {
		password = p.passwordPrint(p.batch.Set[cluster.PasswordKey])
	}
	now := p.Now
	return func(s *stored.GuestState) {
		if password != "" {
			s.Password = password
		}
		all := slices.DeleteFunc(slices.Concat(s.Unseen, unseen), func(key string) bool { return slices.Contains(reverted, key) })
		slices.Sort(all)
		if s.Unseen = slices.Compact(all); len(unseen) > 0 {
			s.UnseenSince = now
		}
		s.CloudInitStale = s.CloudInitStale || cloudInit
	}
}

// addSnippets names the guest's snippets in the wanted cicustom, and queues the writing of their files.
func (p *builder) addSnippets(wanted map[string]option.Value) {
	snippets := p.Snippets()
	if len(snippets) == 0 {
		p.State.Snippets = "" // Those that it had may be deleted.
		return
	}
	have := p.Have.Coming("cicustom")
	storage, nodes, unwritable := p.SnippetPlace()
	p.Polls = p.Polls || len(p.Want.SecretSnippets) > 0 // Nothing tells us that a secret's file changed.
	files, value, current := map[string]string{}, wanted["cicustom"], true
	for _, part := range option.Keys(snippets) {
		name := snippets[part].Name
		files[name] = snippets[part].Text
		volume := storage + ":snippets/" + name
		if unwritable != nil {
			current = current && strings.HasSuffix(have[part], ":snippets/"+name)
			volume = have[part]
		}
		value = value.With(part, volume)
	}
	wanted["cicustom"] = value
	if unwritable != nil {
		p.hold(unwritable.Polling().If(!current))
		return
	}

	// A retry writes them again, for files that someone deleted.
	sum := stored.Fingerprint(slices.Concat([]string{storage, fmt.Sprint(p.Intent.Retried.UnixNano())}, nodes, option.Keys(files))...)
	if sum != p.State.Snippets {
		write := step.Run(step.WriteSnippets{Storage: storage, Nodes: nodes, Files: files, Sum: sum}, "write the snippets to %s", storage)
		p.queue(nil, edit{rank: rankSnippets, key: "cicustom", step: write.Then(func(s *stored.GuestState) { s.Snippets = sum })})
	}
}

// warnOfCloudInit says what cloud-init makes of the batch on a disk that has booted.
func (p *builder) warnOfCloudInit() {
	g := p.Have
	if p.IsCreating() || p.IsUntried() || !g.HasCloudInit() {
		return
	}
	if keys := p.batchKeys(p.changesInstance); len(keys) > 0 {
		p.notef("after the change of %s, cloud-init starts over at the next start: it runs its first-boot commands again and, unless a volume has mp, makes new SSH host keys", strings.Join(keys, ", "))
	} else if p.batch.Set["cicustom"] != "" && p.Want.Snippets["vendor"] != "" && !p.Remounts() {
		p.notef("most of a new vendor snippet runs only on a new boot disk: %s", p.Command("rebuild"))
	}
}
