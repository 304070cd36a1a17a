package plan

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

const passwordKey = "cipassword"

func fingerprint(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// reveal returns a password's text, or false once it has chosen to wait.
func (p *planner) reveal(secret *spec.Secret) (string, bool) {
	switch {
	case secret == nil:
		return "", true
	case secret.Name == "":
		return secret.Text, true
	}
	p.wakeAt(p.Now.Add(lookAgain)) // Nothing tells us that the file changed.
	text, err := p.Secret(secret.Name)
	if err != nil {
		return "", !p.wait(status.SecretMissing, "put a file of that name in the orchestrator's secrets folder, and let its user read it", "secret %s: %v", secret.Name, err)
	}
	return text, true
}

// password returns the cloud-init password and its fingerprint. Proxmox reads
// a password back as asterisks, so only the fingerprint tells that it changed.
func (p *guestPlanner) password() (text, sum string, ready bool) {
	text, ready = p.reveal(p.want.Password)
	return text, fingerprint(p.Site.Installation, p.Ref.String(), p.have.UUID(), text), ready
}

func (p *guestPlanner) compareCloudInit() {
	has := p.have.Config[passwordKey] != ""
	if p.want.Password == nil {
		if has && p.have.Mark.Managed.Has(passwordKey) {
			p.next.Managed[passwordKey] = nil
			p.change(passwordKey, hidden, "", status.Live, "")
			p.batch.Delete = append(p.batch.Delete, passwordKey)
		}
	} else {
		p.next.Managed[passwordKey] = nil
		p.check(func() bool {
			text, sum, ready := p.password()
			if ready && text != "" && (!has || sum != p.Known.Password) {
				p.change(passwordKey, "", hidden, status.Live, "")
				p.batch.Set[passwordKey] = text
			}
			return !ready
		})
	}
	p.refreshCloudInit()
}

// refreshCloudInit lets a reboot from inside the guest find the new data too.
func (p *guestPlanner) refreshCloudInit() {
	const stale = "cloud-init drive"
	if !p.Known.CloudInitStale || !p.have.Running || !slices.ContainsFunc(p.have.drives(), drive.isCloudInit) {
		p.Known.CloudInitStale = false
		return
	}
	step := stepf(RefreshCloudInit{On{p.have}}, "write the %s of %s anew", stale, p.have)
	step.Then = func(known *Known) { known.CloudInitStale = false }
	p.edits = append(p.edits, edit{rank: rankOptions, key: stale, step: step})
}

// afterBatch remembers what Proxmox will not show of the settings written.
func (p *guestPlanner) afterBatch(keys []string) func(*Known) {
	var unseen []string
	var cloudInit bool
	reverted := p.batch.Revert
	for _, key := range keys {
		o, known := option.For(p.have.Type).Lookup(key)
		if !known || !p.have.Running || slices.Contains(reverted, key) {
			continue
		}
		cloudInit = cloudInit || o.CloudInit
		if key == "cicustom" && onlyEndsFormatting(p.have.value(key), readOption(p.have.Type, key, p.batch.Set[key])) {
			continue
		}
		if o.CloudInit || key == "hostname" || o.Effect(p.have.value(key), readOption(p.have.Type, key, p.batch.Set[key]), p.have.Config) == option.Restart {
			unseen = append(unseen, key)
		}
	}
	var password string
	if p.batch.Set[passwordKey] != "" {
		_, password, _ = p.password()
	}
	now := p.Now
	return func(known *Known) {
		if password != "" {
			known.Password = password
		}
		all := slices.DeleteFunc(slices.Concat(known.Unseen, unseen), func(key string) bool { return slices.Contains(reverted, key) })
		slices.Sort(all)
		if known.Unseen = slices.Compact(all); len(unseen) > 0 {
			known.UnseenSince = now
		}
		known.CloudInitStale = known.CloudInitStale || cloudInit
	}
}

// snippet is a file for cicustom. It is named for its content, so a changed
// snippet is a changed option.
type snippet struct{ name, text string }

// snippets returns the files that we write for the guest, by part of cicustom.
func (p *guestPlanner) snippets() map[string]snippet {
	files := map[string]snippet{}
	for part, text := range p.want.Snippets {
		files[part] = snippet{name: fmt.Sprintf("%s-%s-%.12s.yaml", p.Ref.Name, part, fingerprint(text)), text: text}
	}
	if len(p.mounting.mounts) > 0 {
		files["vendor"] = p.mountSnippet()
	}
	return files
}

func noSnippets(err error) status.Condition {
	return status.Condition{Reason: status.StorageUnusable, Message: fmt.Sprintf("the snippets cannot be written: %v", err),
		Next: "check that the node's agent runs, and that a storage takes the content snippets; see: pvectl doctor"}
}

// addSnippets puts those files in cicustom.
func (p *guestPlanner) addSnippets(wanted map[string]option.Value) {
	snippets := p.snippets()
	if len(snippets) == 0 {
		return
	}
	have := p.have.coming("cicustom")
	storage, nodes, err := p.Images.SnippetPlace(p.have.Node)
	files, value, current := map[string]string{}, wanted["cicustom"], true
	for _, part := range sortedKeys(snippets) {
		name := snippets[part].name
		files[name] = snippets[part].text
		volume := storage + ":snippets/" + name
		if err != nil {
			current = current && strings.HasSuffix(have[part], ":snippets/"+name)
			volume = have[part]
		}
		value = with(value, part, volume)
	}
	wanted["cicustom"] = value
	if err != nil {
		if !current {
			p.wakeAt(p.Now.Add(lookAgain))
			p.holds = append(p.holds, noSnippets(err))
		}
		return
	}

	// A retry writes them again, for files that someone deleted.
	sum := fingerprint(slices.Concat([]string{storage, fmt.Sprint(p.Intent.Retried.UnixNano())}, nodes, sortedKeys(files))...)
	if sum != p.Known.Snippets {
		step := stepf(WriteSnippets{Storage: storage, Nodes: nodes, Files: files}, "write the snippets to %s", storage)
		step.Then = func(known *Known) { known.Snippets = sum }
		p.edits = append(p.edits, edit{rank: rankSnippets, key: "cicustom", step: step})
	}
}
