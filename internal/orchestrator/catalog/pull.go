package catalog

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/spec"
)

// maxRetryAfter bounds how long a registry can have itself left alone.
const maxRetryAfter = 24 * time.Hour

// pullJob reads the login for each attempt, so that it lives only in the requests to the agent.
func (c *Catalog) pullJob(doc spec.Image, target bus.FileTarget) (*bus.PullJob, error) {
	job, name := &bus.PullJob{Reference: doc.Source.OCI.String(), To: target}, doc.Source.Auth
	if name == "" {
		return job, nil
	}
	text, err := c.cfg.Secret(name)
	if err != nil {
		return nil, bus.AgentInvalid.Advise(storeLogin(name), "secret %s: %v", name, err)
	}
	text = strings.TrimSpace(text)
	if user, password, _ := strings.Cut(text, ":"); user == "" || password == "" || strings.HasPrefix(user, "{") {
		return nil, bus.AgentInvalid.Advise(storeLogin(name), "secret %s is not of the form USER:PASSWORD", name)
	}
	job.Login = bus.Login(text)
	return job, nil
}

func storeLogin(secret string) string {
	return "store the login as USER:PASSWORD, with a token as the password if the registry wants one: pvectl secret set " + secret
}

// adviceFor returns the next move that goes with the failure of a pull, or "".
func adviceFor(doc spec.Image, err error) string {
	refusal, refused := errors.AsType[*bus.AgentError](err)
	switch {
	case !refused:
		return ""
	case refusal.Code == bus.AgentDenied && doc.SecretName() != "":
		return "check the name, or " + storeLogin(doc.SecretName())
	}
	return clip(refusal.Next)
}

// retryAfter returns how long the registry wants to be left alone.
func retryAfter(err error) time.Duration {
	if refusal, refused := errors.AsType[*bus.AgentError](err); refused {
		return time.Duration(min(refusal.RetryAfterSeconds, int64(maxRetryAfter/time.Second))) * time.Second
	}
	return 0
}

// SecretChanged has the Images whose pull fails with that secret try again at once.
func (c *Catalog) SecretChanged(name string) {
	c.update(func() {
		for _, img := range c.images {
			if img.doc.SecretName() == name {
				img.fetch.failures, img.fetch.retry = 0, time.Time{}
			}
		}
	})
}

// originOf says where a pulled file came from, with the digest by which its registry knows it.
func originOf(doc spec.Image, last download) string {
	if !doc.IsPulled() || last.Pulled == "" {
		return ""
	}
	reference := doc.Source.OCI
	reference.Digest = last.Pulled
	return fmt.Sprintf(", from %s", reference)
}
