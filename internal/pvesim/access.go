package pvesim

import (
	"net/http"
	"slices"
	"strings"
)

// The tokens that every cluster has.
const (
	// AdminToken may do all that a token can.
	AdminToken = "orch@pve!api"
	// AuditorToken may only read.
	AuditorToken = "orch@pve!audit"
	// PowerlessToken has no privileges until it is given some.
	PowerlessToken = "orch@pve!none"
	// RootToken is root's, and still may not do what only root may.
	RootToken = "root@pam!full"
)

type accessState struct {
	secrets map[identity]string
	ticket  string
}

func (c *Cluster) initAccess() {
	c.access = accessState{secrets: map[identity]string{}, ticket: "PVE:root@pam:" + c.newUUID()}
	for _, token := range []identity{AdminToken, AuditorToken, PowerlessToken, RootToken} {
		c.access.secrets[token] = c.newUUID()
	}
}

// Token returns a token with its secret, as USER@REALM!ID=SECRET.
func (c *Cluster) Token(id string) string {
	c.lock()
	defer c.unlock()
	return id + "=" + c.access.secrets[identity(id)]
}

// RootLogin returns the headers of a session of root@pam.
func (c *Cluster) RootLogin() http.Header {
	return http.Header{"Cookie": {"PVEAuthCookie=" + c.access.ticket}, "Csrfpreventiontoken": {"csrf"}}
}

func (c *Cluster) authenticate(r *http.Request) (identity, error) {
	if cookie, err := r.Cookie("PVEAuthCookie"); err == nil && cookie.Value == c.access.ticket {
		if r.Method != http.MethodGet && r.Header.Get("Csrfpreventiontoken") == "" {
			return "", httpError(http.StatusUnauthorized, "Permission denied - invalid csrf token", "")
		}
		return rootUser, nil
	}
	token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "PVEAPIToken=")
	if !ok {
		return "", httpError(http.StatusUnauthorized, "No ticket", "")
	}
	id, secret, _ := strings.Cut(token, "=")
	if secret == "" || c.access.secrets[identity(id)] != secret {
		return "", httpError(http.StatusUnauthorized, "Authentication failed!", "")
	}
	return identity(id), nil
}

// allowed reports whether someone other than root has a privilege on a path.
func (c *Cluster) allowed(who identity, _, privilege string) bool {
	return slices.Contains([]identity{AdminToken, RootToken}, who) || who == AuditorToken && strings.HasSuffix(privilege, ".Audit")
}
