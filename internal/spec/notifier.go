package spec

import (
	"errors"
	"net/url"
)

// Notifier is a webhook that is told what a person should know.
type Notifier struct {
	Name string
	// URL is a Secret even as text, since it often holds a token.
	URL *Secret
	// Format is empty for FormatJSON.
	Format WebhookFormat
}

// WebhookFormat is the shape of the requests that a receiver takes.
type WebhookFormat string

// The formats.
const (
	FormatJSON    WebhookFormat = "json"
	FormatSlack   WebhookFormat = "slack"
	FormatDiscord WebhookFormat = "discord"
	FormatNtfy    WebhookFormat = "ntfy"
)

// WebhookFormats are all of them.
var WebhookFormats = []WebhookFormat{FormatJSON, FormatSlack, FormatDiscord, FormatNtfy}

// ParseWebhookURL never repeats the address in its error.
func ParseWebhookURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("this is not an address that starts with https:// or http://")
	}
	return u, nil
}

var notifierFields = withHeader("url", "format")

func (r *reader) notifier(root *node) *Notifier {
	notifier := &Notifier{Name: r.ref.Name}
	for field, n := range r.fields(root, notifierFields...) {
		switch field {
		case "url":
			notifier.URL = r.webhookURL(n)
		case "format":
			notifier.Format = choice(r, n, WebhookFormats...)
		}
	}
	r.require(root, "url", "give the webhook's address, or {secret: NAME}")
	return notifier
}

func (r *reader) webhookURL(n *node) *Secret {
	switch {
	case n.shape == scalar:
		if parsed(r, n, ParseWebhookURL) != nil {
			return &Secret{Text: r.line(n)}
		}
	case n.shape == mapping && len(n.children) == 1 && (n.child("secret") != nil || n.child("hidden") != nil):
		return r.secret(n)
	default:
		r.fail(n, "give {secret: NAME}, or the address in quotes")
	}
	return nil
}

// withURL returns a copy of a Notifier's document that has another URL.
func (d *Document) withURL(address *Secret) *Document {
	document, notifier := *d, *d.Notifier
	notifier.URL, document.Notifier = address, &notifier
	return &document
}

func (c *combiner) checkNotifier(d *Document) {
	if address := d.Notifier.URL; c.extent == wholeSet && address != nil && *address == (Secret{}) {
		c.fail(d, "url", "the address is hidden, and none is stored; give it, or {secret: NAME}")
	}
}
