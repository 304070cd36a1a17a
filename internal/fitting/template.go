package fitting

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// maxConfig is far more than the settings of a DHCP client take.
const maxConfig = 1 << 20

// notableMember matches the members that show what a template runs, and the folders that we add to.
var notableMember = regexp.MustCompile(`^(/usr)?/lib/systemd/systemd(-networkd)?$|^/usr/s?bin/NetworkManager$|` +
	`^/etc(/dhcp|/pve-operator-guest|/NetworkManager(/conf\.d)?|/systemd(/networkd\.conf\.d|/system(/sysinit\.target\.wants)?)?)?$`)

// Template is what fitting needs to know of a template.
type Template struct {
	// headers and configs are by absolute path.
	headers map[string]*tar.Header
	configs map[string]string
	// made is the time of its first member.
	made time.Time
}

// Survey reads a template's tar stream.
func Survey(stream io.Reader, c Container) (*Template, error) {
	t := &Template{headers: map[string]*tar.Header{}, configs: map[string]string{}}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return t, nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		if t.made.IsZero() {
			t.made = header.ModTime
		}
		name := path.Clean("/" + header.Name)
		leadsToMount := slices.ContainsFunc(c.Mounts, func(mount string) bool { return strings.HasPrefix(mount+"/", name+"/") })
		isConfig := clientConfigs[name] != nil && header.Typeflag == tar.TypeReg && header.Size <= maxConfig
		if t.headers[name] != nil || !leadsToMount && !isConfig && !notableMember.MatchString(name) {
			continue
		}
		if t.headers[name] = header; isConfig {
			text, err := io.ReadAll(archive)
			if err != nil {
				return nil, fmt.Errorf("read %s: %w", name, err)
			}
			t.configs[name] = string(text)
		}
	}
}

func (t *Template) hasAny(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return t.headers[name] != nil })
}
