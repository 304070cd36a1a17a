package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nkeys"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/credential"
)

const (
	listName = "credentials.json"
	// listVersion 2 has sets. A list without any is written as 1, which an earlier release can read.
	listVersion = 2
	maxSets     = 32
	// MaxCredentials is ten times what the largest cluster needs for its agents.
	MaxCredentials = 500
)

// List is the credentials that the server admits, by name.
type List []api.Credential

type listFile struct {
	Version     int  `json:"version"`
	Credentials List `json:"credentials"`
}

// Find returns the credential of that name.
func (l List) Find(name string) (api.Credential, bool) {
	if i := slices.IndexFunc(l, func(c api.Credential) bool { return c.Name == name }); i >= 0 {
		return l[i], true
	}
	return api.Credential{}, false
}

// With returns the list and one more credential, or an *api.Error.
func (l List) With(c api.Credential) (List, error) { return slices.Clone(l).insert(c) }

// insert is With in place, for a list that is read twice a second.
func (l List) insert(c api.Credential) (List, error) {
	if err := credential.CheckName(c.Name); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	var err error
	if c.Role, err = credential.ParseRole(string(c.Role)); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	c.Sets = slices.Compact(slices.Sorted(slices.Values(c.Sets)))
	if len(c.Sets) > maxSets || (len(c.Sets) > 0 && c.Role != api.RoleApply) {
		return nil, api.Errorf(api.CodeInvalid, "only the role %s can be limited to sets, and to %d at most", api.RoleApply, maxSets)
	}
	for _, set := range c.Sets {
		if err := bus.CheckSetName(set); err != nil {
			return nil, err
		}
	}
	if !nkeys.IsValidPublicUserKey(c.PublicKey) {
		return nil, api.Errorf(api.CodeInvalid, "the key of %s is no public NKey of a user, which starts with U", c.Name)
	}
	if len(l) >= MaxCredentials {
		return nil, api.Errorf(api.CodeRefused, "there are %d credentials, which is the limit; revoke some", len(l))
	}
	for _, other := range l {
		switch {
		case other.Name == c.Name:
			return nil, api.Errorf(api.CodeRefused, "credentials named %s exist; choose another name, or revoke them first", c.Name)
		case other.PublicKey == c.PublicKey:
			return nil, api.Errorf(api.CodeRefused, "%s has that key; make a new one", other.Name)
		}
	}
	if c.Created.IsZero() {
		c.Created = time.Now().UTC().Truncate(time.Second)
	}
	at, _ := slices.BinarySearchFunc(l, c, func(a, b api.Credential) int { return strings.Compare(a.Name, b.Name) })
	return slices.Insert(l, at, c), nil
}

// Without returns the list less the credential of that name.
func (l List) Without(name string) List {
	return slices.DeleteFunc(slices.Clone(l), func(c api.Credential) bool { return c.Name == name })
}

// List reads the credentials. A folder with no list admits nobody.
func (f Folder) List() (List, error) {
	path := f.path(listName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var file listFile
	err = json.Unmarshal(text, &file)
	if file.Version > listVersion {
		return nil, fmt.Errorf("a later release wrote %s; upgrade this program", path)
	}
	// The names go into subjects, so each is checked again.
	var list List
	for i := 0; err == nil && i < len(file.Credentials); i++ {
		list, err = list.insert(file.Credentials[i])
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%s); restore it, or remove it and run \"pve-orchestrator init\" for new credentials", path, err.Error())
	}
	return list, nil
}

// Edit replaces the list with what edit makes of it.
func (f Folder) Edit(edit func(List) (List, error)) error {
	return f.change(func(root *os.Root) error {
		before, err := f.List()
		if err != nil {
			return err
		}
		after, err := edit(before)
		if err != nil || slices.EqualFunc(before, after, api.Credential.Equal) {
			return err
		}
		file := listFile{Version: 1, Credentials: after}
		if slices.ContainsFunc(after, func(c api.Credential) bool { return len(c.Sets) > 0 }) {
			file.Version = listVersion // An earlier release would lift the limit.
		}
		text, err := json.MarshalIndent(file, "", "  ")
		if err != nil {
			return err
		}
		return replace(root, listName, append(text, '\n'))
	})
}
