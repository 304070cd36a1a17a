package setup

import (
	"fmt"
	"os"
	"path/filepath"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/access"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/pve"
)

const adminName = "admin"

// AgentFile returns where init puts the credentials of a node's agent. Away
// from a node, that is a folder to be copied into /etc/pve/priv.
func (c Config) AgentFile(node string) string {
	if c.onNode() {
		return bus.AgentFile(c.PVEDir, node)
	}
	return bus.AgentFile(filepath.Join(c.ConfigDir, "nodes"), node)
}

func (c Config) agentsDir() string { return filepath.Dir(c.AgentFile("")) }

func (c Config) provideCredentials(nodes []pve.Node) error {
	folder := access.Folder(c.NATS.StateDir)
	port, err := c.NATS.Check()
	if err != nil {
		return err
	}
	server := credential.File{URL: c.NATS.URL(port)}
	if !c.NATS.Anonymous {
		authority, err := folder.Authority()
		if err != nil {
			return err
		}
		server.CA = authority.PEM()
	}
	if err := os.MkdirAll(c.agentsDir(), 0o700); err != nil {
		return err
	}
	return folder.Edit(func(list access.List) (access.List, error) {
		file := server
		file.Name, file.Role = adminName, api.RoleAdmin
		list, err := c.provide(list, file, filepath.Join(c.ConfigDir, bus.AdminFileName))
		for i := 0; err == nil && i < len(nodes); i++ {
			file.Name, file.Role = nodes[i].Name, api.RoleAgent
			list, err = c.provide(list, file, c.AgentFile(file.Name))
		}
		return list, err
	})
}

// provide makes sure that path holds working credentials. A file that was
// revoked gets a new key: the old one never comes back.
func (c Config) provide(list access.List, file credential.File, path string) (access.List, error) {
	what := "NATS credentials of " + file.Name
	listed, isListed := list.Find(file.Name)
	if isListed && listed.Role != file.Role {
		return nil, fmt.Errorf("the credentials named %s have the role %s, and init needs that name for the role %s; revoke them first", file.Name, listed.Role, file.Role)
	}
	old, err := credential.ReadFile(path)
	key, _ := old.PublicKey()
	switch {
	case isListed && key == listed.PublicKey:
		file.Seed = old.Seed
	case isListed && file.Role == api.RoleAgent && (err == nil || !c.onNode()):
		// The agent may well have its file from elsewhere.
		c.report("kept", "%s, which are not in %s; revoke them to get new ones", what, path)
		return list, nil
	default:
		if file.Seed, key, err = credential.NewKey(); err != nil {
			return nil, err
		}
		if list, err = list.Without(file.Name).With(api.Credential{Name: file.Name, Role: file.Role, PublicKey: key}); err != nil {
			return nil, err
		}
	}
	return list, c.write(what, path, file.Marshal(), 0o600)
}
