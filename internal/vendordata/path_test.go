package vendordata_test

import (
	"strings"
	"testing"

	"pve-operator/internal/vendordata"
)

func TestCheckPath(t *testing.T) {
	longest := "/" + strings.Repeat("a", vendordata.MaxPath-1)
	for _, path := range []string{"/srv", "/home", "/var/lib/postgresql", "/var/log", "/usr/local", "/usr/share/nginx/html", "/etc/letsencrypt", "/etc/ssh/sshd_config.d", "/var/lib/cloudflared", "/library", "/srv/my $data é", longest} {
		if err := vendordata.CheckPath(path); err != nil {
			t.Errorf("%q: %v", path, err)
		}
	}
	for path, reason := range map[string]string{
		"":                              "not an absolute path",
		"srv":                           "not an absolute path",
		"/srv/":                         `write "/srv"`,
		"/srv/../etc":                   `write "/etc"`,
		"/srv\nmount":                   "control character",
		"/srv\ta":                       "control character",
		"/srv\xff":                      "not UTF-8",
		longest + "a":                   "at most 255",
		"/":                             "it is the boot disk",
		"/etc":                          "before any volume is mounted",
		"/var/lib":                      "before any volume is mounted",
		"/var/lib/cloud/instance":       "before any volume is mounted",
		"/var/lib/pve-operator-guest":   "before any volume is mounted",
		"/usr":                          "belongs to the image",
		"/run/app":                      "anew at each boot",
		"/etc/passwd":                   "kept by name",
		"/etc/ssh":                      "host keys",
		"/etc/ssh/ssh_host_ed25519_key": "host keys",
	} {
		if err := vendordata.CheckPath(path); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%q: got %v, want an error with %q", path, err, reason)
		}
	}
}
